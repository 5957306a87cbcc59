"""Data for the library's tests, and sums made the slow, obvious way."""

import numpy as np
import polars as pl
from scipy.special import expit, softmax

from calib_core.cells import COARSE_EDGES, EDGES

EPS = np.finfo(float).eps


def binary(rows, seed=0, mean=-1.0, spread=1.5, slope=1.0, shift=0.0):
    """Scores and outcomes, where the true logit is slope * the score's logit + shift."""
    random = np.random.default_rng(seed)
    logits = random.normal(mean, spread, rows)
    return expit(logits), (random.random(rows) < expit(slope * logits + shift)).astype(int)


def many_classes(rows, classes, seed=0, scale=1.0, bias=0.0):
    """Scores and outcomes, where the truth is softmax(scale * ln(score) + bias)."""
    random = np.random.default_rng(seed)
    scores = softmax(random.normal(0, 2, (rows, classes)), axis=1)
    return scores, (scale * np.log(scores) + bias + random.gumbel(size=scores.shape)).argmax(axis=1)


def read(path):
    """A shared file's table, scores and outcomes."""
    table = pl.read_csv(path, infer_schema_length=None)
    scores = table["score"] if "score" in table.columns else table.select(r"^p\d+$")
    return table, scores.to_numpy(), table["outcome"].to_numpy()


def cell_sums(scores, outcomes, weights=None, edges=EDGES, truth=None):
    """`truth` is the probability that the log loss is taken of."""
    weights = np.ones(len(scores)) if weights is None else weights
    truth = np.where(outcomes, scores, 1 - scores) if truth is None else truth
    weighted = [scores, scores**2, outcomes, scores * outcomes, -np.log(np.maximum(truth, EPS))]
    columns = [
        np.ones(len(scores)),
        weights,
        weights**2,
        *(weights * each for each in weighted),
        truth <= EPS,
    ]
    cell = np.digitize(scores, edges[1:-1])
    return np.column_stack([np.bincount(cell, column, len(edges) - 1) for column in columns])


def class_cell_sums(scores, outcomes, weights=None):
    """The top label's sums, and each class's."""
    truth = scores[np.arange(len(scores)), outcomes]
    top = cell_sums(scores.max(axis=1), scores.argmax(axis=1) == outcomes, weights, truth=truth)
    certain = np.ones(len(scores))
    each = [cell_sums(p, outcomes == k, weights, COARSE_EDGES, certain) for k, p in enumerate(scores.T)]
    return top, np.array(each)


def flat(tree, prefix=""):
    """A report as one level of dotted names, which pytest.approx can compare."""
    if not isinstance(tree, dict | list):
        return {prefix[:-1]: tree}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {name: leaf for key, value in items for name, leaf in flat(value, f"{prefix}{key}.").items()}
