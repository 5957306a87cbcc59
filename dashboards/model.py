"""One version of one model: is its map right, since when not, and did the refit help?"""

from dashboards.grafana import Json, annotation, bars, curve, dashboard, graph, stat, table, variable
from dashboards.queries import owned, owned_growth, owned_rate, series

MODEL = 'model="$model"'
LINE = f'{MODEL}, model_version="$model_version"'
WINDOW = f'{LINE}, window="$window"'
SERVED = 'view="served"'


def raw_and_served(name: str) -> dict[str, str]:
    return {"{{view}}": owned(name, WINDOW, by="view")}


def reliability_diagram(view: str) -> Json:
    mean_score = owned("bin_mean_score", LINE, f'view="{view}"', by="bin")
    return curve(
        f"Reliability, {view}",
        "Below the diagonal, scores are too high. Over 24h, or else the first window configured.",
        {
            "Mean score": mean_score,
            "Observed rate": owned("bin_observed_rate", LINE, f'view="{view}"', by="bin"),
            "Calibrated": mean_score,
        },
        joined_on="bin",
    )


def at_thresholds(scores: str, title: str) -> Json:
    own = (WINDOW, f'scores="{scores}"')
    return graph(
        title,
        "What was served should lie within the 95% interval of what came true.",
        {
            "{{threshold}} served": owned("threshold_mean_score", *own, by="threshold"),
            "{{threshold}} observed, {{bound}}": owned(
                "threshold_observed_rate", *own, by="threshold, bound"
            ),
        },
        unit="percentunit",
    )


ROWS = [
    [
        stat(
            "Map",
            "The drift test's verdict.",
            owned("drift_alarm", LINE),
            bad_from=1,
            words=["no alarm", "invalid"],
        ),
        stat(
            "Retrain",
            "No map can mend it.",
            owned("retrain_needed", LINE),
            bad_from=1,
            words=["no", "needed"],
        ),
        stat(
            "Calibrator",
            "The current version; 0 changes nothing.",
            owned("calibrator_version", LINE),
            unit="none",
        ),
        stat(
            "Pinned", "A pinned map is never replaced.", owned("calibrator_pinned", LINE), words=["no", "yes"]
        ),
        stat(
            "Label coverage",
            "Predictions with an outcome.",
            owned("label_coverage", LINE),
            unit="percentunit",
        ),
        stat(
            "Gain over raw",
            "Log loss saved in the window. Below 0, the maps did harm.",
            owned("log_loss_gain", WINDOW),
        ),
        stat(
            "Last prediction",
            "Of this model version.",
            f"time() - {owned('version_last_prediction_timestamp_seconds', LINE)}",
            unit="s",
        ),
        stat("Pairs", "Labelled predictions in the window.", owned("window_pairs", WINDOW)),
    ],
    [
        graph(
            "Present error, on the logit",
            "With its 99% interval. Above 0, the current map serves too low.",
            {"{{bound}}": owned("error_logit", LINE, by="bound")},
        ),
        graph(
            "Slope that would mend the map",
            "With its 99% interval. 1 is right; below it, the map is too sure.",
            {"{{bound}}": owned("error_slope", LINE, by="bound")},
        ),
        graph(
            "Gain over raw",
            "Raw log loss less served. Below 0, the maps did harm.",
            {"{{window}}": owned("log_loss_gain", LINE, by="window")},
        ),
    ],
    [
        reliability_diagram("raw"),
        reliability_diagram("served"),
        bars(
            "Pairs by served score",
            "By lower edge. A bin with few pairs can lie far from the diagonal by chance.",
            owned("bin_pairs", LINE, SERVED, by="bin"),
            "{{bin}}",
        ),
    ],
    [
        graph(
            "Evidence of drift",
            "The alarm is raised at 1. A score shift needs no labels, and never causes a refit.",
            {
                "evidence": owned("drift_evidence", LINE),
                "alarm": owned("drift_alarm", LINE),
                "early warning": owned("early_warning", LINE),
                "wandering": owned("wandering", LINE),
                "score shift": owned("score_shift", LINE),
            },
            min=0,
            max=1,
        ),
        graph(
            "Mean score and base rate",
            "Served should follow the base rate.",
            raw_and_served("mean_score") | {"base rate": owned("base_rate", WINDOW)},
        ),
        graph(
            "ECE",
            "The noise floor is what a calibrated model would show on this many pairs.",
            raw_and_served("ece") | {"noise floor": owned("ece_noise_floor", WINDOW, SERVED)},
        ),
    ],
    [
        graph(
            "Brier score",
            "Expected is what recent predictions will score if the map still holds.",
            raw_and_served("brier_score") | {"expected": owned("expected_brier_score", LINE)},
        ),
        graph(
            "Brier terms, served",
            "A refit lowers reliability. Only retraining brings back resolution.",
            {
                term: owned(f"brier_{term}", WINDOW, SERVED)
                for term in ("reliability", "resolution", "uncertainty")
            },
        ),
        graph("Log loss", "Served should be at or below raw.", raw_and_served("log_loss")),
    ],
    [
        table(
            "Segments",
            "What was served, over the window of the reliability diagram.",
            {
                "Drifting": owned("segment_drift_alarm", LINE, by="segment"),
                "Pairs": owned("segment_pairs", LINE, by="segment"),
                "Brier": owned("segment_brier_score", LINE, by="segment"),
                "ECE": owned("segment_ece", LINE, by="segment"),
            },
            sort_by="Drifting",
        ),
        graph(
            "Refits",
            "What became of each.",
            {
                "{{result}}": owned_growth("refits_total", LINE, by="result"),
                "back to the base map": owned_growth("fallbacks_total", LINE),
            },
        ),
    ],
    [
        graph(
            "Traffic above each threshold",
            "Of the latest predictions, labelled or not. Needs the setting thresholds.",
            {"{{threshold}}": owned("threshold_traffic_share", LINE, by="threshold")},
            unit="percentunit",
        ),
        at_thresholds("near", "Just around each threshold"),
        at_thresholds("above", "Above each threshold"),
    ],
    [
        graph(
            "Money",
            "Amounts times served probabilities, and those of the positives. Needs amount on predictions.",
            {"expected": owned("money_expected", WINDOW), "actual": owned("money_actual", WINDOW)},
        ),
        graph(
            "Actual money less expected",
            "With its 95% interval.",
            {"{{bound}}": owned("money_difference", WINDOW, by="bound")},
        ),
        table(
            "Money by segment",
            "Over the window of the reliability diagram.",
            {
                "Expected": owned("segment_money_expected", LINE, by="segment"),
                "Actual": owned("segment_money_actual", LINE, by="segment"),
            },
            sort_by="Actual",
        ),
    ],
    [
        graph(
            "Events a second, by fate",
            "For all versions of the model.",
            {"{{fate}}": owned_rate("events_total", MODEL, by="fate")},
        ),
        graph(
            "Events waiting for their other half",
            "For all versions of the model.",
            {"pending": owned("pending_events", MODEL), "ids remembered": owned("remembered_ids", MODEL)},
        ),
    ],
]

# Grafana cannot list an empty label, so the unversioned line is offered as "(none)", and a hidden variable
# turns the choice back into the label's value.
VERSIONS = owned("calibrator_version", MODEL, by="model_version")
CHOSEN_VERSION = series("calibrator_version", MODEL, 'model_version="$version"')
VARIABLES = [
    variable("model", f"label_values({series('calibrator_version')}, model)"),
    variable(
        "version",
        f'query_result(label_replace({VERSIONS}, "model_version", "(none)", "model_version", ""))',
        regex='/model_version="(.*)"/',
    ),
    variable("model_version", f"label_values({CHOSEN_VERSION}, model_version)", hide=2),
    variable("window", f"label_values({series('window_pairs', MODEL)}, window)", default="24h"),
]

VERSION_ROSE = owned_growth("calibrator_version", LINE, over="$__interval")
NEW_VERSION = f"{owned('calibrator_version', LINE)} and {VERSION_ROSE} > 0"
ANNOTATIONS = [
    annotation("Versions", f'count_values("version", {NEW_VERSION})', "Calibrator {{version}}", "blue"),
    annotation(
        "Alarms", f"{owned_growth('alarms_total', LINE, over='$__interval')} > 0", "Drift alarm", "red"
    ),
]

DASHBOARD = dashboard("calibwatch-model", "calibwatch / Model", ROWS, VARIABLES, ANNOTATIONS)
