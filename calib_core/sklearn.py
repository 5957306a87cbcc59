"""A scikit-learn estimator. Only this module needs scikit-learn, and nothing else imports it."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_predict
from sklearn.utils import check_array, check_consistent_length, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter

from calib_core.arrays import Floats, Ints
from calib_core.calibrators import fit
from calib_core.scores import as_classes

_MOST_REPEATED_SCORES = 1_000_000  # Past it, weights count as fewer repeats, to bound time and memory.


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier followed by one calibration map, ``calibrator_``, which the service can take over.

    A fitted ``estimator`` is left as it is, so give ``fit`` rows that it was not trained on. An unfitted one
    is trained on all the rows, and its map is fitted to its out-of-fold output under ``cv``.
    """

    def __init__(self, estimator: Any, *, method: str = "auto", cv: Any = 5) -> None:
        self.estimator = estimator
        self.method = method
        self.cv = cv

    def __sklearn_clone__(self) -> Self:
        """A plain clone would forget the estimator's training, and a search would then train it anew."""
        copy: Self = super().__sklearn_clone__()
        if _is_fitted(self.estimator) and not isinstance(self.estimator, FrozenEstimator):
            copy.estimator = FrozenEstimator(self.estimator)
        return copy

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        weights = _checked_weights(sample_weight, labels)
        output = "predict_proba" if hasattr(self.estimator, "predict_proba") else "decision_function"
        if _is_fitted(self.estimator):
            estimator = self.estimator
            held_out = getattr(estimator, output)(X)
        else:
            params = {} if sample_weight is None else self._weight_params(weights)
            estimator = clone(self.estimator).fit(X, labels, **params)
            held_out = cross_val_predict(self.estimator, X, labels, cv=self.cv, method=output, params=params)
        check_consistent_length(held_out, labels)
        copies, weights = _as_repeats(held_out, labels, weights)
        rows = {
            "scores" if output == "predict_proba" else "logits": held_out[copies],
            "weights": weights,
            "classes": estimator.classes_.tolist(),
        }
        self.calibrator_ = fit(self.method, labels[copies], **rows)
        self.estimator_, self.classes_ = estimator, estimator.classes_
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(estimator, name):
                setattr(self, name, getattr(estimator, name))
        return self

    def _weight_params(self, weights: Floats) -> dict[str, Floats]:
        if has_fit_parameter(self.estimator, "sample_weight"):
            return {"sample_weight": weights}
        name = type(self.estimator).__name__
        warnings.warn(f"{name} takes no sample_weight, so only the map is weighted", stacklevel=3)
        return {}

    def predict_proba(self, X: Any) -> Floats:
        check_is_fitted(self)
        if hasattr(self.estimator_, "predict_proba"):
            return self.calibrator_.apply(self.estimator_.predict_proba(X))
        margins = self.estimator_.decision_function(X)
        return self.calibrator_.apply_logits(
            margins if margins.ndim == 2 else as_classes(margins, logits=True)
        )

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


def _checked_weights(sample_weight: ArrayLike | None, labels: NDArray[Any]) -> Floats:
    if sample_weight is None:
        return np.ones(len(labels))
    weights: Floats = check_array(
        sample_weight, dtype=np.float64, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != labels.shape or not weights.any():
        raise ValueError(f"sample_weight needs a weight for each of the {len(labels)} rows, and not all zero")
    return weights


def _as_repeats(outputs: Floats, labels: NDArray[Any], weights: Floats) -> tuple[Ints, Floats]:
    """The rows to fit the map on, and their weights.

    To scikit-learn a weight of 3 is three observations, where ``calib_core`` takes it for one that stands for
    three. The rows are sorted, so that their order cannot decide the folds that choose the method.
    """
    columns = outputs.reshape(len(outputs), -1).T
    order = np.lexsort([np.unique(labels, return_inverse=True)[1], *columns])
    repeats = np.ceil(weights * min(1, _MOST_REPEATED_SCORES / len(columns) / weights.sum())).astype(int)
    copies = order.repeat(repeats[order])
    return copies, weights[copies] / repeats[copies]


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True
