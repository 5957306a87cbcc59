"""Two model versions of some files, paired by id."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calib_core.rows import checked_rows
from calibwatch.comparison import comparison
from calibwatch.errors import CalibwatchError
from calibwatch.files.audit.join import NO_ID
from calibwatch.files.audit.pairs import NO_SEGMENT, read_pairs
from calibwatch.files.options import ReadOptions
from calibwatch.files.problems import Problems, printable


def compare_files(
    paths: Sequence[Path], options: ReadOptions, problems: Problems, model: str, names: tuple[str, str]
) -> dict[str, Any]:
    if names[0] == names[1]:
        raise CalibwatchError("name two different model versions")
    options = replace(options, model_name=options.model_name or model)
    pairs = read_pairs(paths, options, problems, by="model_version", only=model, keep_ids=True)
    assert pairs.ids is not None
    keys, times = pairs.ids
    places = []
    for name in (each or NO_SEGMENT for each in names):
        if name not in pairs.segment_names:
            known = printable(", ".join(pairs.segment_names[:10]))
            raise CalibwatchError(
                f"the files have no model version {name!r}, but {known}. "
                "To give a whole file one, pass --set FILE:model_version=NAME"
            )
        places.append(np.flatnonzero((pairs.segments == pairs.segment_names.index(name)) & (keys != NO_ID)))
    _, in_a, in_b = np.intersect1d(keys[places[0]], keys[places[1]], return_indices=True)
    of_a, of_b = places[0][in_a], places[1][in_b]
    order = np.lexsort((of_a, times[of_a]))
    of_a, of_b = of_a[order], of_b[order]
    scores, logits = map(pairs.predictions.get, ("scores", "logits"))
    raw = checked_rows(pairs.outcomes, scores, logits, None, None).probabilities()
    weights = None if pairs.weights is None else pairs.weights[of_a]
    why_none = "no id has an outcome and a score from both. Name the column of ids with --id."
    return {"model": model} | comparison(
        names, pairs.outcomes[of_a], {"raw": (raw[of_a], raw[of_b])}, weights, why_none
    )
