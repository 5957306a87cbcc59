"""Seeded streams of scores and outcomes, sound and drifting, and a way to run a watch over one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from scipy.special import expit, logit, softmax

from calib_core.scores import to_logits
from calib_core.watch import MISSING, ON_TIME, SegmentNumbers, Settled, Watch, WatchPolicy

# Slow enough that the budget of one false alarm in a million events is the one that applies.
SECONDS_A_ROW = 3.0
CALM_ROWS, CHANGED_ROWS = 20_000, 30_000


@dataclass(frozen=True)
class Stream:
    logits: np.ndarray
    outcomes: np.ndarray
    truth: np.ndarray | None = None
    weights: np.ndarray | None = None
    segments: np.ndarray | None = None
    seconds_a_row: float = SECONDS_A_ROW

    @property
    def width(self):
        return 1 if self.logits.ndim == 1 else self.logits.shape[1]

    @cached_property
    def may_be_biased(self):
        """As the engine marks them: a missing label, and the next 100 of information."""
        if self.outcomes.min(initial=0) >= 0:
            return np.zeros(len(self.outcomes), bool)
        top = expit(self.logits) if self.width == 1 else softmax(self.logits, axis=1).max(axis=1)
        information = np.cumsum(top * (1 - top))
        return information < np.maximum.accumulate(np.where(self.outcomes < 0, information + 100, 0))

    def settled(self, start=0, end=None, delay_rows=0):
        part = slice(start, end)
        rows = len(self.outcomes[part])
        at = (start + np.arange(rows)) * self.seconds_a_row
        known = at + delay_rows * self.seconds_a_row
        weights = np.ones(rows) if self.weights is None else self.weights[part]
        segments = np.zeros((rows, 0)) if self.segments is None else self.segments[part, None]
        timing = np.full(rows, ON_TIME)
        flags = np.ones(rows, bool), self.may_be_biased[part]
        return Settled(
            self.logits[part],
            self.outcomes[part],
            weights,
            at,
            known,
            segments.astype("u2"),
            timing,
            known,
            *flags,
        )

    @cached_property
    def names(self):
        """Segment n is "shop:n"."""
        highest = 0 if self.segments is None else int(self.segments.max())
        return SegmentNumbers({f"shop:{number}": number for number in range(1, highest + 1)})

    def served_by(self, calibrator, rows=slice(None)):
        served = calibrator.apply_logits(self.logits[rows])
        return (
            self.names.shifted(served, calibrator.offsets, self.segments[rows, None])
            if calibrator.offsets
            else served
        )

    def row_at(self, at):
        return round(at / self.seconds_a_row)


def from_file(path):
    table = pl.read_csv(path)
    scores = table["score"] if "score" in table.columns else table.select(pl.col(r"^p\d+$"))
    return Stream(to_logits(scores.to_numpy()), table["outcome"].to_numpy().astype("i2"))


def watched(stream, **policy):
    watch = Watch.start(stream.width, 0.0)
    watch.observe(stream.settled(), WatchPolicy(**policy), stream.names)
    return watch


def served_by_watch(stream, delay_rows=0, **policy):
    """The watch, and what it serves when each label comes this many rows late."""
    watch, rows = Watch.start(stream.width, 0.0), len(stream.outcomes)
    served = watch.current.calibrator.apply_logits(stream.logits)
    changes = []
    for start in range(0, rows, 2000):
        settled = stream.settled(start, start + 2000, delay_rows)
        for row, number in watch.observe(settled, WatchPolicy(**policy), stream.names):
            changes.append((start + row + 1 + delay_rows, watch.version(number).calibrator))
    for (start, calibrator), (end, _) in zip(changes, [*changes[1:], (rows, None)], strict=False):
        served[start:end] = stream.served_by(calibrator, slice(start, end))
    return watch, served


def draw(rng, logits, true_logits):
    """Outcomes that follow ``true_logits``, scored by ``logits``."""
    if logits.ndim == 1:
        truth = expit(true_logits)
        return Stream(logits, (rng.random(len(truth)) < truth).astype("i2"), truth)
    truth = softmax(true_logits, axis=1)
    outcomes = (truth.cumsum(axis=1)[:, :-1] < rng.random((len(truth), 1))).sum(axis=1)
    return Stream(logits, outcomes.astype("i2"), truth)


def usual_logits(rng, rows):
    return rng.normal(-1, 1.5, rows)


def rare_logits(rng, rows):
    """About 1% positives."""
    return rng.normal(-5.3, 1.3, rows)


def class_logits(rng, rows, classes=10):
    return rng.normal(0, 2, (rows, classes)) + np.linspace(1, -1, classes)


def sound(rng, logits):
    return draw(rng, logits, logits)


def off_by(rng, rows, error):
    logits = usual_logits(rng, rows)
    return draw(rng, logits, logits + error)


def down_sampled(rng, stream, keep_one_in):
    kept = (stream.outcomes == 1) | (rng.random(len(stream.outcomes)) < 1 / keep_one_in)
    outcomes = stream.outcomes[kept]
    return Stream(stream.logits[kept], outcomes, stream.truth[kept], np.where(outcomes, 1.0, keep_one_in))


def kept_rows(rng, logits, keep_one_in):
    """What down-sampling leaves, drawn directly: among kept rows, the odds are that many times higher."""
    outcomes = draw(rng, logits, logits + np.log(keep_one_in)).outcomes
    return Stream(logits, outcomes, expit(logits), np.where(outcomes, 1.0, keep_one_in))


def sampled_by(rng, rows, weight_of, shift=0.0):
    """Each row of the population is kept with probability 1 / ``weight_of(logit, outcome)``."""
    logits, outcomes = np.tile(np.linspace(-14, 10, 4001), 2), np.repeat([0, 1], 4001).astype("i2")
    weights, truth = weight_of(logits, outcomes).astype(float), expit(logits + shift)
    shares = np.exp(-((logits + 2) ** 2) / 8) * np.where(outcomes, truth, 1 - truth) / weights
    kept = rng.choice(len(logits), rows, p=shares / shares.sum())
    return Stream(logits[kept], outcomes[kept], truth[kept], weights[kept])


SAMPLINGS = {
    "1 high score in 100 kept": lambda z, y: np.where(z > 0, 100, 1),
    "1 low score in 100 kept": lambda z, y: np.where(z < -1, 100, 1),
    "1 easy negative in 200 kept": lambda z, y: np.where((z < -2) & (y == 0), 200, 1),
}


def randomly_weighted(rng, stream):
    return replace(stream, weights=rng.lognormal(0, 1, len(stream.outcomes)))


def in_segments(rng, stream, count):
    shares = 1 / np.arange(1, count + 1)
    return replace(stream, segments=1 + rng.choice(count, len(stream.outcomes), p=shares / shares.sum()))


def with_missing(stream, missing):
    return replace(stream, outcomes=np.where(missing, MISSING, stream.outcomes).astype("i2"))


def only_positives(stream):
    return with_missing(stream, stream.outcomes == 0)


def mostly_negatives_missing(rng, stream):
    return with_missing(stream, rng.random(len(stream.outcomes)) < np.where(stream.outcomes, 0.1, 0.4))


def clustered(rng, rows, mean_size, shared_deviation):
    return with_shocks(rng, np.cumsum(rng.random(rows) < 1 / mean_size), usual_logits, shared_deviation)


def daily_swings(rng, rows_a_day, days, scores, deviation, step=0.0):
    """Each day has a level of its own. After a third of the days there is a lasting ``step`` too."""
    day = np.arange(rows_a_day * days) // rows_a_day
    stream = with_shocks(rng, day, scores, deviation, step * (3 * day >= days))
    return replace(stream, seconds_a_row=86400 / rows_a_day)


def with_shocks(rng, cluster, scores, shared_deviation, error=0.0):
    """Runs of rows share a shock to their logit. Scores are the probabilities averaged over shocks."""
    latent = scores(rng, len(cluster))
    grid = np.linspace(-12, 10, 441)
    nodes, shares = np.polynomial.hermite_e.hermegauss(21)
    averaged = logit(expit(grid[:, None] + shared_deviation * nodes) @ shares / shares.sum())
    shocks = rng.normal(0, shared_deviation, cluster[-1] + 1)[cluster]
    return draw(rng, np.interp(latent, grid, averaged), latent + shocks + error)


def repeated(rng, rows, mean_size):
    """One user, many rows: the same score and the same outcome."""
    cluster = np.cumsum(rng.random(rows) < 1 / mean_size)
    users = sound(rng, usual_logits(rng, cluster[-1] + 1))
    return Stream(users.logits[cluster], users.outcomes[cluster], users.truth[cluster])


def _shifting(rng, rows):
    regime = np.arange(rows) // 15_000
    means, widths = rng.uniform(-3, 1, regime[-1] + 1), rng.uniform(0.7, 2.2, regime[-1] + 1)
    return sound(rng, rng.normal(means[regime], widths[regime]))


def _seasonal(rng, rows):
    return sound(rng, usual_logits(rng, rows) + 1.2 * np.sin(np.arange(rows) * 2 * np.pi / 8000))


Scenario = Callable[[np.random.Generator, int], Stream]

SOUND: dict[str, Scenario] = {
    "steady": lambda rng, rows: sound(rng, usual_logits(rng, rows)),
    "scores shift": _shifting,
    "seasonal scores": _seasonal,
    "1% positives": lambda rng, rows: sound(rng, rare_logits(rng, rows)),
    "0.1% positives": lambda rng, rows: sound(rng, rng.normal(-7.7, 1.3, rows)),
    "off by 0.03": lambda rng, rows: off_by(rng, rows, 0.03),
    "200 segments": lambda rng, rows: in_segments(rng, sound(rng, usual_logits(rng, rows)), 200),
    "10 classes": lambda rng, rows: sound(rng, class_logits(rng, rows)),
    "1 negative in 10 kept": lambda rng, rows: down_sampled(rng, sound(rng, rare_logits(rng, 9 * rows)), 10),
    "1 in 10 kept, positives common": lambda rng, rows: kept_rows(rng, usual_logits(rng, rows), 10),
    "1 negative in 100 kept": lambda rng, rows: kept_rows(rng, rng.normal(-4.5, 1.4, rows), 100),
    **{name: partial(sampled_by, weight_of=weight_of) for name, weight_of in SAMPLINGS.items()},
    "random weights": lambda rng, rows: randomly_weighted(rng, sound(rng, usual_logits(rng, rows))),
    "only positives labelled": lambda rng, rows: only_positives(sound(rng, usual_logits(rng, rows))),
    "30% missing, not at random": lambda rng, rows: mostly_negatives_missing(
        rng, sound(rng, usual_logits(rng, rows))
    ),
}
STRAINED: dict[str, Scenario] = {
    "off by 0.045": lambda rng, rows: off_by(rng, rows, 0.045),
    "clusters of 20, shock 1.0": lambda rng, rows: clustered(rng, rows, 20, 1.0),
    "clusters of 100, shock 0.5": lambda rng, rows: clustered(rng, rows, 100, 0.5),
    "clusters of 500, shock 0.3": lambda rng, rows: clustered(rng, rows, 500, 0.3),
    "each row repeated 10 times": lambda rng, rows: repeated(rng, rows, 10),
}


# Rows a day, days, scores, the deviation of a day's level, and the days that labels take.
SWINGS = {
    "1,000 a day by 0.4, a week late": (1000, 200, usual_logits, 0.4, 7),
    "4,000 a day by 0.3, a day late": (4000, 100, usual_logits, 0.3, 1),
    "25,000 a day by 0.2, a week late": (25_000, 60, usual_logits, 0.2, 7),
    "4,000 a day by 0.3, 1% positives, 90 days late": (4000, 450, rare_logits, 0.3, 90),
}


def changing(rng, scores, change, calm_rows=CALM_ROWS, changed_rows=CHANGED_ROWS):
    """Sound for ``calm_rows``, after which the true logit is ``change(logit)``."""
    logits = scores(rng, calm_rows + changed_rows)
    return draw(rng, logits, np.concatenate([logits[:calm_rows], change(logits[calm_rows:])]))


def _ramp(height):
    return lambda z: z + np.linspace(0, height, len(z))


def _bump(centre, height):
    return lambda z: z + height * (np.abs(z - centre) < 0.5)


def _centred(rng, rows):
    return rng.normal(0.5, 2.0, rows)


def _narrow(rng, rows):
    return rng.normal(-2, 0.8, rows)


# The constants of the drift test were chosen on these kinds, with other seeds.
DRIFTS = {
    "intercept +0.4": (usual_logits, lambda z: z + 0.4),
    "intercept -0.25": (_centred, lambda z: z - 0.25),
    "slope 0.7": (usual_logits, lambda z: 0.7 * z),
    "slope 1.4": (usual_logits, lambda z: 1.4 * z),
    "slope 0.65, same mean": (usual_logits, lambda z: 0.65 * z - 0.22),
    "ramp to +0.6": (usual_logits, _ramp(0.6)),
    "local bump +1": (usual_logits, _bump(0.0, 1.0)),
    "1% positives, +0.7": (rare_logits, lambda z: z + 0.7),
}
# No constant was chosen for these.
UNSEEN_DRIFTS = {
    "intercept -0.55": (_narrow, lambda z: z - 0.55),
    "intercept +1": (_narrow, lambda z: z + 1),
    "slope 0.8": (_centred, lambda z: 0.8 * z),
    "slope 1.6, same mean": (_narrow, lambda z: 1.6 * z + 0.93),
    "ramp to -1": (_centred, _ramp(-1.0)),
    "local bump -1.2": (_centred, _bump(2.0, -1.2)),
    "1% positives, -0.9": (rare_logits, lambda z: z - 0.9),
}
CLASS_DRIFTS = {
    "10 classes, temperature 1.25": (class_logits, lambda z: z / 1.25),
    "10 classes, one class +0.6": (class_logits, lambda z: z + 0.6 * (np.arange(10) == 3)),
}


def regimes(rng, count=6, size=1.0):
    """The first regime is sound. Each lasts 20,000 to 40,000 rows and has its own slope and intercept."""
    regime = np.repeat(np.arange(count), rng.integers(20_000, 40_000, count))
    slopes, intercepts = np.exp(size * rng.uniform(-0.5, 0.4, count)), size * rng.uniform(-0.7, 0.7, count)
    slopes[0], intercepts[0] = 1, 0
    logits = usual_logits(rng, len(regime))
    return draw(rng, logits, slopes[regime] * logits + intercepts[regime])


def large_tickets_drift(size=200_000, seed=0):
    """Scores, outcomes and amounts of payments, of which only the largest 2% have drifted."""
    random = np.random.default_rng(seed)
    logits, amounts = random.normal(-4.6, 1.1, size), random.lognormal(3.5, 1.4, size).round(2)
    shift = 1.0 * (amounts > np.quantile(amounts, 0.98))
    return expit(logits), (random.random(size) < expit(logits + shift)).astype(int), amounts
