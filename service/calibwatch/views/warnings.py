"""What looks wrong with a model's input, though no event was bad."""

from calib_core.cells import EDGES
from calib_core.predicted_label import DOUBT, may_be_of_predicted_label
from calib_core.segments import lookalike_warning
from calib_core.sums import COUNT, WEIGHT, P, Y
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.settings import ModelSettings
from calibwatch.views.plain import rfc3339
from calibwatch.views.reports import window_of

SHOWN_FOR_SECONDS = 86400 + 3600  # until a nightly feed has had its next turn
_TWO_CLASSES = (
    "With two scores an event, this is a model of two classes: its Brier score is twice the binary one, and "
    "its diagram is of the top label, which can hide scores that are too high or too low. Better, send the "
    "positive class's score alone, under a new model name."
)


def warnings_view(
    model: MonitoredModel, model_version: ModelVersion, settings: ModelSettings, now: float
) -> list[str]:
    recent = {text: at for text, at in model.warnings.items() if now - at < SHOWN_FOR_SECONDS}
    of_feeds = [f"{text} Last seen at {rfc3339(int(at))}." for text, at in sorted(recent.items())]
    standing = [lookalike_warning(model.segments.numbers), _TWO_CLASSES * (model.width == 2)]
    standing.append(DOUBT * _is_of_predicted_label(model_version, settings, now))
    standing.append(_dimensions_never_sent(model, model_version, settings))
    return [*of_feeds, *filter(None, standing)]


def _dimensions_never_sent(
    model: MonitoredModel, model_version: ModelVersion, settings: ModelSettings
) -> str:
    sent = [*filter(None, model.segments.dimensions)]
    absent = [each for each in settings.calibrate_by if each not in sent]
    if not (absent and model_version.head.last_prediction_at):
        return ""
    return (
        f"calibrate_by names {', '.join(absent)}, which no tracked segment has, so it gets no offsets. "
        f"The model's dimensions are: {', '.join(sent) or 'none'}."
    )


def _is_of_predicted_label(model_version: ModelVersion, settings: ModelSettings, now: float) -> bool:
    """In any window, so that a feed that begins to send such scores shows too."""
    logits = model_version.scores.recent
    if logits.ndim > 1 or logits.min(initial=0) < 0:
        return False
    for name in (*settings.windows, "all"):
        sums = model_version.windows.cells(window_of(model_version, name, settings, now).buckets, 0, "raw")[0]
        if (total := sums.sum(axis=0))[WEIGHT] > 0:
            lowest, means = EDGES[(sums[:, COUNT] > 0).argmax()], total / total[WEIGHT]
            if may_be_of_predicted_label(total[COUNT], lowest, means[P], means[Y]):
                return True
    return False
