"""``calibwatch fit``: a calibrator from a file."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calibwatch.cli.file_options import CalibrateBy, Files, Only, reads_files, write_output
from calibwatch.errors import CalibwatchError

if TYPE_CHECKING:
    from calibwatch.files import ReadOptions

_METHODS = "auto, temperature, platt, beta, isotonic, vector, matrix, one_vs_rest or ensemble."


@reads_files
def fit(
    files: Files,
    options: "ReadOptions",
    method: Annotated[str, typer.Option(help=_METHODS)] = "auto",
    calibrate_by: CalibrateBy = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="Write here, not to standard output.")
    ] = None,
    only: Only = None,
) -> None:
    """Fit a calibrator, as JSON that the service accepts. Use rows that the model was not trained on."""
    import calib_core
    from calib_core.calibrators.fitting import rows_set_aside
    from calib_core.calibrators.shrinkage import fit_offsets
    from calib_core.predicted_label import PredictedLabelWarning
    from calib_core.rows import checked_rows
    from calibwatch.files import Problems
    from calibwatch.files.audit.pairs import read_pairs
    from calibwatch.files.problems import names_of, printable
    from calibwatch.pages.formats import offsets_in_words

    with Problems() as problems:
        pairs = read_pairs(files, options, problems, only=only, dimensions=calibrate_by or ())
    notes, rows = pairs.notes(), len(pairs.outcomes)
    grounds, ranking_is_lost = {}, False
    warnings.simplefilter("ignore", PredictedLabelWarning)  # The reader's note says it.
    try:
        if method == "auto":
            choice = calib_core.choose(pairs.outcomes, **pairs.predictions, weights=pairs.weights)
            calibrator, grounds = choice.calibrator, {"held_out_log_loss": choice.held_out_log_loss}
            ranking_is_lost = choice.ranking_is_lost
            losses = ", ".join(f"{name} {loss:.5g}" for name, loss in choice.held_out_log_loss.items())
            notes.append(f"Log loss on held-out rows: {losses}.")
            notes += [f"Ruled out {name}: {reason}." for name, reason in choice.refused.items()]
            notes.append(
                f"Chose {calibrator.method}, the simplest map that is within chance of the best left."
            )
        else:
            calibrator = calib_core.fit(method, pairs.outcomes, **pairs.predictions, weights=pairs.weights)
    except ValueError as error:
        raise CalibwatchError(f"cannot fit: {error}") from None
    if ranking_is_lost or not calibrator.keeps_ranking:
        raise CalibwatchError(
            "the best map would reverse or flatten the ranking: in this file higher scores do not "
            "mean more positives. Check which class the scores are for, or retrain the model"
        )
    scores, logits = map(pairs.predictions.get, ("scores", "logits"))
    fitted_as = calibrator.method if method == "auto" else method
    checked = checked_rows(pairs.outcomes, scores, logits, pairs.weights, None)
    if pairs.numbered:
        try:
            calibrator = fit_offsets(calibrator, checked, *pairs.numbered)
        except ValueError as error:
            raise CalibwatchError(f"cannot fit: {error}") from None
        notes.append(
            printable(f"Of {len(pairs.numbered[0]):,} segments, {offsets_in_words(calibrator.to_dict())}.")
        )
    if strays := rows_set_aside(fitted_as, checked):
        rows -= strays
        notes.append(
            f"Left out {strays:,} row(s) that were all but certain and wrong, and would flatten the map for "
            "all the others. It serves such scores as certain still; isotonic would not."
        )
    reason = f"fitted offline on {rows:,} rows of {names_of(files)}"
    document = json.dumps(calibrator.to_dict() | {"reason": reason} | grounds)
    for note in notes:
        typer.echo(note, err=True)
    if out:
        write_output(out, document + "\n", sources=files)
    else:
        print(document)
