"""What looks wrong with a model's input, though no event was bad."""

from calib_core.segments import lookalike_warning
from calibwatch.engine.model import MonitoredModel
from calibwatch.views.plain import rfc3339

SHOWN_FOR_SECONDS = 86400 + 3600  # until a nightly feed has had its next turn
_TWO_CLASSES = (
    "With two scores an event, this is a model of two classes: its Brier score is twice the binary one, and "
    "its diagram is of the top label, which can hide scores that are too high or too low. Better, send the "
    "positive class's score alone, under a new model name."
)


def warnings_view(model: MonitoredModel, now: float) -> list[str]:
    recent = {text: at for text, at in model.warnings.items() if now - at < SHOWN_FOR_SECONDS}
    of_feeds = [f"{text} Last seen at {rfc3339(int(at))}." for text, at in sorted(recent.items())]
    standing = [lookalike_warning(model.segments.numbers), _TWO_CLASSES * (model.ledger.width == 2)]
    return [*of_feeds, *filter(None, standing)]
