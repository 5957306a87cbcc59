"""What was served for one remembered id."""

from calibwatch.engine.lookup import Prediction, predictions_of
from calibwatch.engine.model import MonitoredModel
from calibwatch.errors import NotFoundError
from calibwatch.views.plain import View, rfc3339


def prediction_view(name: str, model: MonitoredModel, model_version: str | None, asked: str) -> View:
    found = predictions_of(model, asked)
    predictions = [_view(each) for each in found if model_version in (None, each.model_version)]
    if not predictions:
        raise NotFoundError(
            f"model {name!r} remembers no prediction with the id {asked!r}: it never came, is past the "
            "horizon, or was left out by sample_rate or thinning"
        )
    return {"model": name, "id": asked, "predictions": predictions}


def _view(prediction: Prediction) -> View:
    has_classes = len(prediction.values) > 1
    field = ("logit" if prediction.are_logits else "score") + "s" * has_classes
    one = slice(None) if has_classes else 0
    return {
        "model_version": prediction.model_version or None,
        "timestamp": rfc3339(prediction.at),
        field: prediction.values[one],
        "calibrator_version": prediction.calibrator_version,
        "served": None if prediction.served is None else prediction.served[one],
        "outcome": prediction.outcome,
    }
