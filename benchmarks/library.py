"""Time calib_core beside scikit-learn and netcal, and compare their log loss on held-out rows.

    python -m benchmarks.library [--rows 1000 1000000]

netcal is optional, and left out if it is not installed. It needs PyTorch, so use a spare environment:
`pip install torch==2.13.0`, then `pip install netcal scikit-learn .`
Its vector scaling of a million rows takes minutes.

Every contender starts from the same probabilities and runs on one thread. Each is timed in CPU time
five times (fewer once that has taken ten seconds), after a warm-up on 1,000 rows.
"""

import argparse
import importlib.metadata
import importlib.util
import time
import warnings

import numpy as np
from scipy.special import expit, logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV, calibration_curve
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from threadpoolctl import threadpool_limits

import calib_core
from benchmarks import table

HELD_OUT_ROWS = 500_000
HAS_NETCAL = importlib.util.find_spec("netcal") is not None


def simulate(rows, classes, seed):
    """An over-confident and biased model's probabilities, with their outcomes."""
    random = np.random.default_rng(seed)
    if classes == 2:
        truth = random.normal(-1, 1.5, rows)
        return expit(1.5 * truth + 0.4), (random.random(rows) < expit(truth)).astype(int)
    truth = random.normal(0, 2, (rows, classes))
    outcomes = (truth + random.gumbel(size=truth.shape)).argmax(axis=1)
    return softmax(1.5 * truth + np.linspace(-0.4, 0.4, classes), axis=1), outcomes


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its logits, for scikit-learn's calibrators."""

    def fit(self, logits, outcomes):
        self.classes_ = np.arange(outcomes.max() + 1)
        return self

    def decision_function(self, logits):
        return logits

    def predict(self, logits):
        return logits.argmax(axis=1)


def as_logits(scores):
    return logit(scores) if scores.ndim == 1 else np.log(scores)


def ours(method):
    return lambda scores, outcomes: calib_core.fit(method, outcomes, scores=scores).apply


def calibrated_classifier(method, features=as_logits):
    def fit(scores, outcomes):
        every_row = np.arange(len(outcomes))
        model = FrozenEstimator(Given().fit(None, outcomes))
        # One split: the default's five folds would only slow scikit-learn down.
        calibrated = CalibratedClassifierCV(model, method=method, cv=[(every_row, every_row)], ensemble=True)
        calibrated.fit(features(scores), outcomes)
        return lambda new: calibrated.predict_proba(features(new))

    return fit


def regression(features, **options):
    def fit(scores, outcomes):
        model = LogisticRegression(max_iter=1000, **options).fit(features(scores), outcomes)
        return lambda new: model.predict_proba(features(new))

    return fit


def isotonic(scores, outcomes):
    return IsotonicRegression(out_of_bounds="clip").fit(scores, outcomes).predict


def netcal(module, name):
    def fit(scores, outcomes):
        model = getattr(importlib.import_module(f"netcal.{module}"), name)()
        model.fit(scores, outcomes)
        return model.transform

    return {f"netcal {name}": fit} if HAS_NETCAL else {}


def fit_peers(classes):
    temperature = {
        "scikit-learn CalibratedClassifierCV": calibrated_classifier("temperature"),
        **netcal("scaling", "TemperatureScaling"),
    }
    if classes > 2:
        return {
            "temperature": temperature,
            "vector": netcal("scaling", "LogisticCalibration"),
            "matrix": {"scikit-learn LogisticRegression": regression(np.log)},
            "one_vs_rest": {"scikit-learn CalibratedClassifierCV": calibrated_classifier("sigmoid", logit)},
            "one_vs_rest:isotonic": {
                "scikit-learn CalibratedClassifierCV": calibrated_classifier("isotonic", np.asarray),
                **netcal("binning", "IsotonicRegression"),
            },
        }
    return {
        "temperature": temperature,
        "platt": {
            "scikit-learn CalibratedClassifierCV": calibrated_classifier("sigmoid"),
            "scikit-learn LogisticRegression": regression(lambda p: logit(p)[:, None], C=np.inf),
            **netcal("scaling", "LogisticCalibration"),
        },
        "beta": {
            "scikit-learn LogisticRegression": regression(
                lambda p: np.column_stack([np.log(p), -np.log1p(-p)]), C=np.inf
            ),
            **netcal("scaling", "BetaCalibration"),
        },
        "isotonic": {"scikit-learn IsotonicRegression": isotonic, **netcal("binning", "IsotonicRegression")},
    }


def brier_and_curves(scores, outcomes):
    """For K classes a curve for each, as calib_core also gives."""
    brier_score_loss(outcomes, scores)
    if scores.ndim == 1:
        return calibration_curve(outcomes, scores, n_bins=10)
    return [calibration_curve(outcomes == k, column, n_bins=10) for k, column in enumerate(scores.T)]


def timed(work, warm_up, data):
    """The CPU seconds of each run, and the last result."""
    work(*warm_up)
    times = []
    while len(times) < 5 and sum(times) < 10:
        started = time.process_time()
        result = work(*data)
        times.append(time.process_time() - started)
    return times, result


def times_faster(our_times, peers_times):
    """Each of our runs against the median of the fastest peer."""
    return table.spread(min(map(np.median, peers_times)) / np.array(our_times))


def compare(rows, classes):
    """Each task's ratio, and by how much our log loss is above the best peer's."""
    warm_up, data = simulate(1000, classes, seed=0), simulate(rows, classes, seed=1)
    new_scores, new_outcomes = simulate(HELD_OUT_ROWS, classes, seed=2)
    for method, peers in fit_peers(classes).items():
        if peers:
            runs = [timed(fit, warm_up, data) for fit in (ours(method), *peers.values())]
            loss, *losses = (log_loss(new_outcomes, apply(new_scores)) for _, apply in runs)
            own, *others = (times for times, _ in runs)
            yield f"`{method}`", (times_faster(own, others), f"{loss - min(losses):+.0e}")
    own, other = (
        timed(work, warm_up, data)[0]
        for work in (lambda p, y: calib_core.binned_report(y, scores=p), brier_and_curves)
    )
    yield "`binned_report`", (times_faster(own, [other]), "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    sizes = parser.parse_args().rows
    packages = ["scikit-learn"] + ["netcal"] * HAS_NETCAL
    print("Beside", " and ".join(f"{name} {importlib.metadata.version(name)}" for name in packages))
    if HAS_NETCAL:
        importlib.import_module("torch").set_num_threads(1)
    warnings.simplefilter("ignore")
    table.head("Times faster", *(each for rows in sizes for each in (f"{rows:,} rows", "Log loss")))
    with threadpool_limits(1):
        for classes in (2, 10):
            for results in zip(*(compare(rows, classes) for rows in sizes), strict=True):
                name = f"{classes} classes, {results[0][0]}"
                table.row(name, *(cell for _, cells in results for cell in cells))


if __name__ == "__main__":
    main()
