"""Fitting offsets: against a slow fit of the same model, and against the truth."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit, softmax
from scipy.stats import norm

from calib_core import fit
from calib_core.calibrators.shrinkage import SEGMENTS_AT_ZERO, SPREADS


def world(offsets, sizes, seed=0, mean=-1.0):
    draw = np.random.default_rng(seed)
    shops = np.repeat(np.arange(len(offsets)), sizes)
    logits = draw.normal(mean, 1.2, len(shops))
    truth = expit(logits + np.take(offsets, shops))
    return logits, shops, truth, draw.random(len(shops)) < truth


def fitted(logits, shops, outcomes, **options):
    calibrator = fit("identity", outcomes, logits=logits, segments={"shop": shops}, **options)
    found = calibrator.to_dict().get("offsets", {"shop": {}})["shop"]
    return np.array([found.get(str(shop), 0.0) for shop in range(shops.max() + 1)])


def test_the_offsets_are_the_posterior_means_under_the_likeliest_mixture():
    true = [0, 0, 0, 0.1, -0.3, 0.6, -1, 0.4]
    logits, shops, _, outcomes = world(true, [400, 60, 5, 900, 700, 300, 150, 8])
    grid = np.linspace(-4, 4, 1601)
    signs = np.where(outcomes, 1, -1)[:, None]
    by_row = log_expit(signs * (logits[:, None] + grid))
    logs = np.array([by_row[shops == shop].sum(axis=0) for shop in range(len(true))])
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    priors = np.array([norm.pdf(grid, 0, each) * 0.005 if each else abs(grid) < 1e-9 for each in SPREADS])

    def loss(point):
        shares = softmax(point)
        return -np.log(likelihoods @ (shares @ priors)).sum() - SEGMENTS_AT_ZERO * np.log(shares[0])

    posteriors = likelihoods * (softmax(minimize(loss, np.zeros(len(SPREADS))).x) @ priors)
    assert fitted(logits, shops, outcomes) == pytest.approx(posteriors @ grid / posteriors.sum(1), abs=0.006)


@pytest.mark.parametrize(("size", "mean"), [(200, -1), (10, -1), (200, -7)])
def test_segments_that_do_not_differ_get_no_offsets(size, mean):
    logits, shops, _, outcomes = world(np.zeros(200), size, mean=mean)
    assert not fitted(logits, shops, outcomes).any()


def test_one_that_differs_is_not_held_back_by_the_rest_and_a_thin_one_gets_little():
    logits, shops, _, outcomes = world([0.6, 2.0] + [0] * 198, [2000, 2] + [200] * 198)
    found = fitted(logits, shops, outcomes)
    assert found[0] == pytest.approx(0.6, abs=0.12)
    assert abs(found[1]) < 0.05
    assert np.abs(found[2:]).mean() < 0.01


def test_weights_undo_sampling_and_add_no_evidence():
    logits, shops, _, outcomes = world([0.5, -0.5, 0], 30_000, mean=-3)
    kept = outcomes | (np.arange(len(shops)) % 10 == 0)
    sample, weights = (logits[kept], shops[kept], outcomes[kept]), np.where(outcomes[kept], 1.0, 10.0)
    assert fitted(*sample, weights=weights) == pytest.approx([0.5, -0.5, 0], abs=0.08)
    assert fitted(*sample, weights=1e6 * weights) == pytest.approx(fitted(*sample, weights=weights), abs=1e-4)


def test_related_dimensions_share_what_they_explain_and_the_base_is_the_map_fitted_alone():
    logits, shops, truth, outcomes = world([0.8, 0.8, -0.4, -0.4, 0, 0], 4000)
    segments = {"shop": shops.astype(float), "chain": [["a", "b", None][shop // 2] for shop in shops]}
    calibrator = fit("platt", outcomes, scores=expit(logits), segments=segments)
    assert calibrator.base == fit("platt", outcomes, scores=expit(logits))
    served = calibrator.apply(expit(logits), segments | {"shop": shops})
    assert np.abs(logit(served) - logit(truth)).mean() < 0.08
    assert calibrator.apply([0.3], {"shop": ["new"], "other": [1]}) == calibrator.apply([0.3])


def test_each_of_k_classes_gets_its_own():
    draw = np.random.default_rng(0)
    sites, logits = np.arange(12_000) % 3, draw.normal(0, 1.5, (12_000, 4))
    true = logits + np.array([[0.8, 0, 0, 0], [0, 0, -0.8, 0], [0, 0, 0, 0]])[sites]
    outcomes = (true + draw.gumbel(size=true.shape)).argmax(axis=1)
    calibrator = fit("identity", outcomes, logits=logits, segments={"site": sites})
    assert np.abs(calibrator.apply_logits(logits, {"site": sites}) - softmax(true, axis=1)).mean() < 0.006


def test_segments_need_a_name_and_a_value_for_each_row():
    with pytest.raises(ValueError, match="offsets go by dimension"):
        fit("identity", [0, 1], scores=[0.2, 0.7], segments=["a", "b"])
    with pytest.raises(ValueError, match="one value for each of the 2 rows"):
        fit("identity", [0, 1], scores=[0.2, 0.7], segments={"shop": ["a"]})
