import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from calib_core import choose, fit, from_dict
from calib_core.calibrators import METHODS, Beta, Identity, Matrix, NoFitError, Platt, Temperature, Vector
from tests.core.data import binary, many_classes, read

BINARY = ["identity", "temperature", "platt", "beta", "isotonic", "ensemble", "ensemble:isotonic"]
MANY = [
    "identity",
    "temperature",
    "vector",
    "matrix",
    "one_vs_rest",
    "one_vs_rest:isotonic",
    "ensemble",
    "ensemble:one_vs_rest:beta",
]
EVERY = [(method, 1) for method in BINARY] + [(method, 3) for method in MANY]


def distorted(rows, width, seed=0):
    if width == 1:
        return binary(rows, seed, slope=0.5, shift=0.3)
    return many_classes(rows, width, seed, scale=0.5, bias=np.linspace(-0.5, 0.5, width))


def test_every_method_is_tested():
    assert set(METHODS) <= {*BINARY, *MANY}


@pytest.mark.parametrize(("method", "width"), EVERY)
def test_what_every_map_promises(method, width):
    scores, outcomes = distorted(2000, width)
    calibrator = fit(method, outcomes, scores=scores)
    new_scores, new_outcomes = distorted(5000, width, seed=1)
    served = calibrator.apply(new_scores)
    if method != "identity":
        assert log_loss(new_outcomes, served) < log_loss(new_outcomes, new_scores) - 0.02
    assert calibrator.keeps_ranking

    restored = from_dict(json.loads(json.dumps(calibrator.to_dict(), allow_nan=False)))
    assert restored == calibrator == copy.deepcopy(calibrator)
    assert hash(restored) == hash(calibrator)
    assert (restored.apply(new_scores) == served).all()
    with pytest.raises(AttributeError):
        calibrator.classes = 7

    logits = logit(new_scores) if width == 1 else np.log(new_scores) + 5
    assert np.allclose(calibrator.apply_logits(logits), served, rtol=0, atol=1e-9)
    assert calibrator.apply(new_scores[:0]).shape == new_scores[:0].shape
    huge = np.array([-np.inf, -1e308, -800, 0, 800, 1e308, np.inf])
    if width == 1:
        ordered = np.sort(np.append(new_scores, [0, 5e-324, 1]))
        extremes = np.append(calibrator.apply(ordered), calibrator.apply_logits(huge))
        assert (np.diff(calibrator.apply(ordered)) >= 0).all()
        assert np.allclose(
            [calibrator.apply_one(p) for p in ordered.tolist()], calibrator.apply(ordered), atol=0
        )
        with pytest.raises(ValueError, match="from 0 to 1"):
            calibrator.apply_one(float("nan"))
    else:
        extremes = np.vstack([calibrator.apply(np.eye(3)), calibrator.apply_logits(np.c_[huge, -huge, huge])])
        assert np.vstack([extremes, served]).sum(axis=1) == pytest.approx(1)
        rows = np.vstack([new_scores[:50], new_scores[:50].astype("f4"), new_scores[:50] * 0.995, np.eye(3)])
        assert np.allclose([calibrator.apply_row(row) for row in rows], calibrator.apply(rows), atol=0)
        rows = np.vstack([logits[:50], np.c_[huge, -huge, huge]])
        assert np.allclose(
            [calibrator.apply_row_logits(row) for row in rows], calibrator.apply_logits(rows), atol=0
        )
        for bad in ([0.5, np.nan, 0.5], [0.5, 0.4, 0], [1.5, -0.5, 0]):
            with pytest.raises(ValueError, match="scores must"):
                calibrator.apply_row(np.array(bad))
    assert ((extremes > 0) & (extremes < 1)).all()


@pytest.mark.parametrize(("method", "width"), [*EVERY, ("auto", 1), ("auto", 3)])
def test_one_class_is_never_fitted(method, width):
    scores, outcomes = distorted(50, width)
    with pytest.raises(NoFitError, match="at least two classes"):
        fit(method, np.ones(50), scores=scores)
    with pytest.raises(NoFitError, match="at least two classes"):
        fit(method, outcomes, scores=scores, weights=outcomes == 1)


@pytest.mark.parametrize("rows", [500, 100_000])
def test_binary_fits_match_scikit_learn(rows):
    scores, outcomes = distorted(rows, 1)
    weights = np.random.default_rng(1).lognormal(size=rows)

    def regression(*features, **options):
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12, **options)
        return model.fit(np.column_stack(features), outcomes, weights).predict_proba(
            np.column_stack(features)
        )[:, 1]

    oracles = {
        "temperature": regression(logit(scores), fit_intercept=False),
        "platt": regression(logit(scores)),
        "beta": regression(np.log(scores), np.log1p(-scores)),
        "isotonic": IsotonicRegression().fit(scores, outcomes, weights).predict(scores),
    }
    for method, right in oracles.items():
        ours = fit(method, outcomes, scores=scores, weights=weights, smoothing=False).apply(scores)
        assert np.abs(ours - right).max() < 1e-8, method


def test_weighted_temperature_for_many_classes_matches_scipy():
    scores, outcomes = distorted(800, 5)
    weights = np.where(scores.argmax(axis=1) == outcomes, 3.0, 1.0)

    def loss(temperature):
        return -weights @ log_softmax(np.log(scores) / temperature, axis=1)[np.arange(800), outcomes]

    right = minimize(loss, [1.0], method="Nelder-Mead", tol=1e-9).x[0]
    assert fit("temperature", outcomes, scores=scores, weights=weights).temperature == pytest.approx(right)


@pytest.mark.parametrize(
    "truth",
    [
        Vector([0.5, 1.0, 1.4], [0.4, 0, -0.4]),
        Matrix([[0.8, 0.3, 0], [0, 0.6, 0], [-0.2, 0, 1.1]], [0.3, 0, 0]),
    ],
)
def test_vector_and_matrix_recover_the_truth_from_a_weighted_sample(truth):
    random = np.random.default_rng(1)
    scores, _ = many_classes(150_000, 3)
    matrix = truth.matrix if truth.method == "matrix" else np.diag(truth.scale)
    right = softmax(np.log(scores) @ matrix.T + truth.bias, axis=1)
    assert np.allclose(truth.apply(scores), right)
    outcomes = (np.log(right) + random.gumbel(size=right.shape)).argmax(axis=1)
    weights = np.where(outcomes == 0, 3 * (random.random(len(outcomes)) < 1 / 3), 1)
    served = fit(truth.method, outcomes, scores=scores, weights=weights).apply(scores)
    assert np.abs(served - right).mean() < 0.004


@pytest.mark.parametrize("method", ["vector", "matrix", "one_vs_rest"])
def test_few_rows_of_many_classes_do_little_harm(method):
    scores, outcomes = many_classes(120, 40)
    assert len(set(outcomes)) < 40
    new_scores, new_outcomes = many_classes(5000, 40, seed=1)
    served = fit(method, outcomes, scores=scores).apply(new_scores)
    assert log_loss(new_outcomes, served) < 1.25 * log_loss(new_outcomes, new_scores)


def test_smoothing_keeps_the_base_rate_of_down_sampled_data():
    scores, outcomes = binary(50_000, mean=-6)
    weights = np.where(outcomes, 1, 100 * (np.arange(50_000) % 100 == 0))
    served = fit("platt", outcomes, scores=scores, weights=weights).apply(scores)
    assert np.average(served, weights=weights) == pytest.approx(
        np.average(outcomes, weights=weights), rel=0.01
    )


def test_beta_drops_a_slope_that_would_be_negative():
    scores = np.linspace(0.01, 0.99, 5000)
    outcomes = np.random.default_rng(0).random(5000) < expit(
        -0.4 * np.log(scores) - 2 * np.log1p(-scores) - 2
    )
    beta = fit("beta", outcomes, scores=scores)
    assert beta.a == 0 < beta.b


def test_a_constant_score_is_moved_to_the_base_rate():
    calibrator = fit("platt", [1] * 300 + [0] * 700, scores=[0.9] * 1000)
    assert calibrator.apply_one(0.9) == pytest.approx(0.3, abs=0.002)


@pytest.mark.parametrize("method", ["temperature", "platt"])
def test_one_wild_logit_does_not_stop_a_fit_early(method):
    scores, outcomes = binary(2000, slope=0.5)
    plain = fit(method, outcomes, scores=scores, smoothing=False)
    wild = fit(method, np.append(outcomes, 1), logits=np.append(logit(scores), 1e12), smoothing=False)
    assert wild.params == pytest.approx(plain.params, abs=1e-6)


@pytest.mark.parametrize(("method", "width"), [("platt", 1), ("beta", 1), *((each, 3) for each in MANY)])
def test_infinite_logits_fit_like_scores_of_zero(method, width):
    scores, outcomes = distorted(2000, width)
    if width == 1:
        scores[:20] = 0
    else:
        scores[:20] = [0, 0.3, 0.7]
    with np.errstate(divide="ignore"):
        logits = logit(scores) if width == 1 else np.log(scores)
    from_logits = fit(method, outcomes, logits=logits).apply_logits(logits)
    assert np.allclose(from_logits[20:], fit(method, outcomes, scores=scores).apply(scores)[20:], atol=1e-4)


def test_isotonic_when_one_class_is_lost_in_rounding():
    assert fit("isotonic", [1, 0], scores=[0.2, 0.8], weights=[1e50, 1]).apply_one(0.5) == pytest.approx(1)


def test_a_warm_up_sample_of_one_class_does_not_mislead():
    scores, outcomes = binary(60_000)
    outcomes[::3] = 0
    shuffled = np.random.default_rng(0).permutation(60_000)
    ordered = fit("platt", outcomes, scores=scores, smoothing=False)
    mixed = fit("platt", outcomes[shuffled], scores=scores[shuffled], smoothing=False)
    assert ordered.params == pytest.approx(mixed.params)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([*EVERY, ("auto", 1)]),
    st.lists(
        st.tuples(st.floats(-5, 5) | st.floats(allow_nan=False), st.integers(0, 2), st.floats(0, 1e6)),
        min_size=4,
        max_size=20,
    ),
    st.booleans(),
)
def test_any_data_gives_a_sound_map_or_a_reason(kind, rows, smoothing):
    logits, outcomes, weights = map(np.array, zip(*rows, strict=True))
    method, width = kind
    logits = logits if width == 1 else np.c_[logits, np.roll(logits, 1), np.zeros(len(rows))]
    try:
        calibrator = fit(
            method, outcomes % max(width, 2), logits=logits, weights=weights, smoothing=smoothing
        )
    except NoFitError:
        return
    served = calibrator.apply_logits(logits)
    assert ((served > 0) & (served < 1)).all()


def test_identity_serves_the_score_bit_for_bit():
    scores = [k / 100 for k in range(1, 100)]
    assert Identity().apply(scores).tolist() == [Identity().apply_one(p) for p in scores] == scores


@pytest.mark.parametrize("calibrator", [Platt(1e18, -1e18), Temperature(1e-18), Beta(1e18, 1e18, 1e18)])
def test_the_largest_parameters_do_not_overflow(calibrator):
    served = [
        *calibrator.apply_logits([-np.inf, 0, np.inf]),
        calibrator.apply_one(0),
        calibrator.apply_one(1),
        calibrator.apply_one(np.float32(1)),
    ]
    assert 0 < min(served) <= max(served) < 1


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: Platt(1, 0).apply([[0.5, 0.5, 0]]), r"takes shape \(n,\), not \(1, 3\)"),
        (lambda: Vector([1, 1, 1], [0, 0, 0]).apply([0.5]), r"takes shape \(n, 3\)"),
        (lambda: fit("platt", [0, 1, 2], scores=np.eye(3)), "platt fits one binary column"),
        (lambda: fit("vector", [0, 1], scores=[0.1, 0.9]), "vector fits K columns"),
        (lambda: fit("matrix", [0, 1], logits=np.zeros((2, 101))), "up to 100 classes"),
        (lambda: fit("sigmoid", [0, 1], scores=[0.1, 0.9]), "method must be one of identity"),
        (lambda: fit("platt:beta", [0, 1], scores=[0.1, 0.9]), "only one_vs_rest and ensemble"),
        (lambda: fit("temperature", [0, 1], scores=[0.1, 0.9]), "right in every row"),
    ],
)
def test_misuse_names_the_cause(work, message):
    with pytest.raises(ValueError, match=message):
        work()


@pytest.mark.parametrize(
    ("data", "method"),
    [
        (lambda seed: binary(300, seed), "identity"),
        (lambda seed: binary(3000, seed), "identity"),
        (lambda seed: binary(3000, seed, slope=0.5), "temperature"),
        (lambda seed: binary(3000, seed, slope=0.7, shift=0.8), "platt"),
        (lambda seed: many_classes(1500, 3, seed, scale=0.5), "temperature"),
        (lambda seed: many_classes(1500, 3, seed, bias=np.array([1, 0, -1])), "vector"),
    ],
)
def test_auto_picks_the_simplest_map_that_is_right(data, method):
    picks = [fit("auto", outcomes, scores=scores).method for scores, outcomes in map(data, range(10))]
    assert picks.count(method) >= 9


def test_auto_keeps_isotonic_for_a_thousand_rows():
    scores = np.random.default_rng(0).random(1000)
    outcomes = np.random.default_rng(1).random(1000) < np.where(scores < 0.5, 0.1, 0.9)
    plenty = choose(outcomes, scores=scores)
    assert plenty.calibrator == fit("isotonic", outcomes, scores=scores)
    assert list(plenty.held_out_log_loss) == ["identity", "temperature", "platt", "beta", "isotonic"]
    assert "isotonic" not in choose(outcomes[:999], scores=scores[:999]).held_out_log_loss


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mlb_538.csv.gz", False),
        ("nba_538.csv", True),
        ("bank_marketing_hgb.csv.gz", True),
        ("cifar10_vgg.csv.gz", True),
    ],
)
def test_auto_on_real_scores(shared_data, name, changes):
    _, scores, outcomes = read(shared_data / name)
    calibrator = fit("auto", outcomes, scores=scores)
    assert calibrator.keeps_ranking
    assert (calibrator != Identity()) == changes
