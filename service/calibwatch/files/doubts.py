"""Files whose rows each look right, or wrong by themselves, yet together would give a false verdict."""

import numpy as np
import polars as pl

from calib_core.arrays import Floats, Ints
from calib_core.predicted_label import may_be_of_predicted_label
from calibwatch.errors import CalibwatchError
from calibwatch.files.rows import Rows
from calibwatch.parsing import cells as read

AS_IS = "or pass --as-is"
_FEWEST_SCORES = 20
_FEWEST_BAD_ROWS = 5
_STANDARD_ERRORS = 3.5  # bad rows that are a random sample stop about one file in 2,000
_SHARE_THAT_MATTERS = 0.01
_SHARE_UNSEEN = 0.1  # of rows whose cells cannot be told apart; less would stop files with scattered damage
_WAY_OUT = f"Leaving them out would bias every figure: mend them, {AS_IS}"


def of_predicted_label(rows: Rows) -> str | None:
    """Scores that never fall below a half may be the probability of whichever label was predicted.

    Raises if a column of labels proves that; where nothing can, gives a note.
    """
    scores = rows.fields["score"].set(rows.problem.is_not_null(), None)
    known = scores.drop_nulls().to_numpy()
    count, lowest = len(known), known.min(initial=1)
    if not (count and may_be_of_predicted_label(count, lowest, known.mean(), None)):
        return None
    outcomes = rows.fields.get("outcome", scores.clear(len(scores)))
    errors = (scores - outcomes).drop_nulls().to_numpy()
    for column in rows.block.layout.suspects:
        cells = rows.block.column(column)
        if cells.dtype.is_nested() or not len(errors):
            continue
        labels = read.label(cells)
        names = labels.drop_nulls().unique()
        for positive in names if len(names) == 2 else ():
            turned = (scores.zip_with(labels == positive, 1 - scores) - outcomes).drop_nulls().to_numpy()
            if len(turned) and (turned**2).mean() < (errors**2).mean():
                raise CalibwatchError(
                    f"no score is below 0.5, and they fit the outcomes as the probability of the "
                    f"predicted label, in {column.name!r}. Pass --predicted {column.name!r}, {AS_IS}"
                )
    score = known.mean()
    if len(errors) and not may_be_of_predicted_label(len(errors), lowest, score, score - errors.mean()):
        return None
    return (
        "no score is below 0.5. If each is the probability of the predicted label, and not of the "
        "positive class, name that label's column with --predicted."
    )


class BadRows:
    """Leaving rows out is harmless only if they are like the rest, as far as they can be read."""

    def __init__(self) -> None:
        self._moments = {name: np.zeros((2, 3)) for name in ("outcome", "score")}
        self._scores = self._out_of_reach = self._rows = self._ragged = 0

    def add(self, rows: Rows) -> None:
        is_bad = rows.problem.is_not_null() & rows.is_split_right
        self._rows += len(is_bad)
        self._ragged += int((~rows.is_split_right).sum())
        readable = {}
        if "outcome" in rows.fields:
            readable["outcome"] = (rows.fields["outcome"] > 0).cast(pl.Float64)
        if "logit" in rows.fields:
            readable["score"] = (1 + (rows.fields["logit"] / 2).tanh().fill_nan(None)) / 2
        if "score" in rows.fields:
            scores = rows.fields["score"].fill_nan(None)
            readable["score"] = scores.set(~scores.is_between(0, 1), None)
            self._out_of_reach += scores.count() - readable["score"].count()
        for kind in rows.cells.keys() & {"score", "logit", "scores", "logits"}:
            self._scores += rows.cells[kind][0].count()
            for cells in (each for each in rows.cells[kind] if each.dtype == pl.String):
                self._out_of_reach += int(cells.filter(is_bad).str.contains(r"^\s*[<>≤≥]").sum())
        for name, values in readable.items():
            for moments, chosen in zip(self._moments[name], (rows.is_split_right, is_bad), strict=True):
                own = values.filter(chosen)
                moments += own.count(), float(own.sum()), float((own * own).sum())

    def check(self) -> None:
        if self._ragged >= max(_FEWEST_SCORES, _SHARE_UNSEEN * self._rows):
            raise CalibwatchError(
                f"{self._ragged:,} of its {self._rows:,} rows have more cells than the header. What a row "
                f"holds decides that, so they are no random sample. {_WAY_OUT}"
            )
        if self._out_of_reach >= max(_FEWEST_BAD_ROWS, _SHARE_THAT_MATTERS * self._scores):
            raise CalibwatchError(
                f"{self._out_of_reach:,} of its {self._scores:,} scores are bounds such as <0.15, or "
                "outside 0 to 1 (logits need --logit), so the bad rows are no random sample. " + _WAY_OUT
            )
        for name, (every, bad) in self._moments.items():
            _check_alike(name, every, bad)


def check_unscored(outcomes: Ints, unscored: Ints) -> None:
    """For outcomes whose score was blank or bad, which shows only once the rows are joined."""
    rest, bad = (np.array([len(own), *[(own > 0).sum()] * 2], float) for own in (outcomes, unscored))
    _check_alike("outcome", rest + bad, bad)


def check_unlabelled(outcomes: Ints, unlabelled: int) -> None:
    if min(len(outcomes), unlabelled) >= _FEWEST_SCORES and (outcomes == 1).all():
        raise CalibwatchError(
            f"all {len(outcomes):,} outcomes are 1, and {unlabelled:,} predictions have none. If none means "
            "0, fill those in. Where the 1s have a file of their own, name it last and pass "
            f"--set PREDICTIONS_FILE:outcome=0 --time ''. Otherwise leave them out with --as-is"
        )


def _check_alike(name: str, every: Floats, bad: Floats) -> None:
    if _FEWEST_BAD_ROWS <= bad[0] < every[0] and _differ(every, bad):
        means = bad[1] / bad[0], (every[1] - bad[1]) / (every[0] - bad[0])
        raise CalibwatchError(
            f"its bad rows are no random sample: the mean {name} is {means[0]:.3g} in "
            f"{bad[0]:,.0f} of them, and {means[1]:.3g} in the rest. {_WAY_OUT}"
        )


def _differ(every: Floats, bad: Floats) -> bool:
    """By more than chance, and by enough to move the mean. Each has a count, a sum and a sum of squares."""
    (_, mean, square), (_, bad_mean, bad_square) = every / every[0], bad / bad[0]
    variance = square - mean**2
    # The bad rows' own spread keeps one rare positive among a few from passing for proof.
    variance = max(variance, (variance + bad_square - bad_mean**2) / 2, 0)
    gap, share = abs(bad_mean - mean), bad[0] / every[0]
    is_sure = gap > _STANDARD_ERRORS * (variance * (1 - share) / bad[0]) ** 0.5 + 1e-9
    return bool(is_sure and gap * share / (1 - share) > _SHARE_THAT_MATTERS * min(mean, 1 - mean))
