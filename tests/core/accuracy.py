"""The simulations behind docs/measures.md. `python -m tests.core.accuracy` prints its tables."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from calib_core import report, report_from_cells
from calib_core.cells import COARSE_EDGES, EDGES, fixed_edges
from calib_core.noise import rate_interval
from calib_core.sums import COUNT, Sampling, bin_means, binned_measures
from tests.core.data import binary, cell_sums, read

SCENARIOS = {
    "Calibrated, 100 rows": {"rows": 100},
    "Calibrated, 1,000 rows": {"rows": 1000},
    "Calibrated, 10,000 rows": {"rows": 10_000},
    "Calibrated, 1% positives, 2,000 rows": {"rows": 2000, "mean": -5.3, "spread": 1.3},
    "Calibrated, log-normal weights, 1,000 rows": {"rows": 1000, "weight_spread": 1.0},
    "Calibrated, 1 negative in 10 kept, 10,000 rows": {"rows": 10_000, "mean": -3.0, "keep_one_in": 10},
    "The same with log-normal weights too": {
        "rows": 10_000,
        "mean": -3.0,
        "keep_one_in": 10,
        "weight_spread": 0.5,
    },
    "Shift 0.15, 1,000 rows": {"rows": 1000, "shift": 0.15},
    "Slope 0.7, 1,000 rows": {"rows": 1000, "slope": 0.7},
    "Slope 0.7, 10,000 rows": {"rows": 10_000, "slope": 0.7},
}
SYNTHETIC = {
    "Rare events": {"mean": -5.3, "spread": 1.3, "shift": 0.3},
    "Very rare events": {"mean": -8.5, "spread": 1.5},
    "Over-confident": {"mean": 6.0, "spread": 6.0, "slope": 0.4},
}
FILES = [
    "nba_538.csv",
    "mlb_538.csv.gz",
    "elec2_hgb.csv.gz",
    "bank_marketing_hgb.csv.gz",
    "cifar10_resnet110_toplabel.csv",
]


def draw(seed, rows, mean=-1.0, spread=1.5, slope=1.0, shift=0.0, weight_spread=0.0, keep_one_in=1):
    random = np.random.default_rng(seed)
    logits = random.normal(mean, spread, rows)
    truth = expit(slope * logits + shift)
    outcomes = random.random(rows) < truth
    weights = random.lognormal(0, weight_spread, rows)
    kept = outcomes | (random.random(rows) < 1 / keep_one_in)
    sampled = weights * np.where(outcomes, 1, keep_one_in)
    return (expit(logits)[kept], outcomes[kept], sampled[kept]), (expit(logits), truth, weights)


def noise_figures(runs, **scenario):
    """Means over runs. The truth of a run is its own scores with each outcome replaced by its probability."""
    edges = fixed_edges(10, "width")
    both = np.array([[cell_sums(*rows, edges) for rows in draw(seed, **scenario)] for seed in range(runs)])
    seen, true = binned_measures(both[:, 0]), binned_measures(both[:, 1])
    lower, upper = rate_interval(Sampling(both[:, 0], bin_means(both[:, 0])[1]).counts())
    true_rate = bin_means(both[:, 1])[1]
    return {
        "true_ece": true["ece"].mean(),
        **{name: seen[name].mean() for name in ("ece", "ece_debiased", "ece_noise_floor")},
        "mce_bound_holds": (seen["mce_lower_bound"] <= true["mce"] + 1e-12).mean(),
        "intervals_cover": ((lower <= true_rate) & (true_rate <= upper))[both[:, 0, :, COUNT] > 0].mean(),
    }


def rejection_rates(runs, **scenario):
    """How often each test rejects at the 5% level."""
    samples = (draw(seed, **scenario)[0] for seed in range(runs))
    reports = [report(y, scores=p, weights=w) for p, y, w in samples]
    return {
        name: np.mean([each[name]["p_value"] < 0.05 for each in reports])
        for name in ("hosmer_lemeshow", "spiegelhalter")
    }


def watched_figures(result):
    return {
        "mass_ece": result["ece"],
        "auc": result["auc"],
        "corp_miscalibration": result["corp"]["miscalibration"],
        "log_loss_calibration": result["log_loss_calibration"],
        "intercept": result["calibration_intercept"],
        "slope": result["calibration_slope"],
        "hosmer_lemeshow": result["hosmer_lemeshow"]["statistic"],
        "spiegelhalter": result["spiegelhalter"]["statistic"],
    }


def exact_and_live(scores, outcomes, edges=EDGES):
    exact = report(outcomes, scores=scores, binning="mass")
    live = report_from_cells(edges, cell_sums(scores, outcomes, edges=edges), binning="mass")
    return watched_figures(exact), watched_figures(live)


def main():
    for name, scenario in SCENARIOS.items():
        figures = noise_figures(2000, **scenario) | rejection_rates(2000, **scenario)
        print(
            f"| {name} |",
            " | ".join(f"{v:.4f}" if "ece" in k else f"{v:.1%}" for k, v in figures.items()),
            "|",
        )
    folder = Path(__file__).resolve().parents[3] / "shared" / "data"
    inputs = {name: read(folder / name)[1:] for name in FILES if folder.is_dir()}
    inputs |= {name: binary(200_000, **shape) for name, shape in SYNTHETIC.items()}
    for edges in (EDGES, COARSE_EDGES):
        print(f"\n{len(edges) - 1} cells: exact (live minus exact)")
        for name, rows in inputs.items():
            exact, live = exact_and_live(*rows, edges)
            print(f"| {name} |", " | ".join(f"{v:.4g} ({live[k] - v:+.2g})" for k, v in exact.items()), "|")


if __name__ == "__main__":
    main()
