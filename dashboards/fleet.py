"""Every model at a glance, with those that need a person first."""

from dashboards.grafana import dashboard, graph, stat, table, variable
from dashboards.queries import owned, owned_rate, series

LINE = "model, model_version"
NAME = "{{model}} {{model_version}}"
WINDOW = 'window="$window"'
SERVED = 'view="served"'
MODEL_LINK = (
    "/d/calibwatch-model?${datasource:queryparam}&${job:queryparam}&${namespace:queryparam}"
    "&${__url_time_range}&var-model=${__data.fields.model:percentencode}"
    "&var-version=${__data.fields.model_version:percentencode}"
)


def how_many(flag: str) -> str:
    return f"sum({owned(flag, by=LINE)})"


def served(name: str) -> str:
    return owned(name, WINDOW, SERVED, by=LINE)


LOSS_SAVED = owned("log_loss_gain", WINDOW, by=LINE)

ROWS = [
    [
        stat("Models", "Each model version counts as one.", f"count({owned('calibrator_version', by=LINE)})"),
        stat(
            "Drifting",
            "The current map is wrong; refits are being tried.",
            how_many("drift_alarm"),
            bad_from=1,
        ),
        stat("Need retraining", "No map can mend these.", how_many("retrain_needed"), bad_from=1),
        stat(
            "Awaiting approval",
            "A better map is ready.",
            how_many("calibrator_awaiting_approval"),
            bad_from=1,
        ),
        stat("Labels stalled", "Outcomes have stopped coming.", how_many("labels_stalled"), bad_from=1),
        stat("Scores shifted", "A reason to look; the map may still be right.", how_many("score_shift")),
    ],
    [
        table(
            "Models",
            "Figures are for what was served. An ECE near its noise floor is noise.",
            {
                "Drifting": owned("drift_alarm", by=LINE),
                "Retrain": owned("retrain_needed", by=LINE),
                "Evidence": owned("drift_evidence", by=LINE),
                "Error, logit": owned("error_logit", 'bound="estimate"', by=LINE),
                "Gain over raw": LOSS_SAVED,
                "Calibrator": owned("calibrator_version", by=LINE),
                "Pinned": owned("calibrator_pinned", by=LINE),
                "Pairs": owned("window_pairs", WINDOW, by=LINE),
                "Brier": served("brier_score"),
                "ECE": served("ece"),
                "ECE noise floor": served("ece_noise_floor"),
                "Label coverage": owned("label_coverage", by=LINE),
                "Idle, seconds": f"time() - {owned('version_last_prediction_timestamp_seconds', by=LINE)}",
            },
            sort_by="Drifting",
            row=("model", "model_version"),
            link=MODEL_LINK,
        )
    ],
    [
        graph(
            "Evidence of drift, top 10",
            "The alarm is raised at 1.",
            {NAME: f"topk(10, {owned('drift_evidence', by=LINE)})"},
            min=0,
            max=1,
        ),
        graph(
            "Log loss saved by calibration, top 10",
            "Raw less served. Below 0, the map did harm.",
            {NAME: f"topk(10, {LOSS_SAVED})"},
        ),
    ],
    [
        graph(
            "Events a second, top 10",
            "Predictions and outcomes received.",
            {"{{model}}": f"topk(10, {owned_rate('events_received_total', by='model')})"},
        ),
        table(
            "Models that cannot be judged yet",
            "Only labels_missing needs action: apply the setting named. Empty is good.",
            {"Waiting": owned("cannot_judge", by=f"{LINE}, cause, setting")},
            link=MODEL_LINK,
        ),
    ],
]

DASHBOARD = dashboard(
    "calibwatch-fleet",
    "calibwatch / Fleet",
    ROWS,
    [variable("window", f"label_values({series('window_pairs')}, window)", default="24h")],
)
