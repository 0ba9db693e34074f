"""scikit-learn estimators over `fit` and `Run`."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from snugfit import api
from snugfit.model_selection import labelled_part
from snugfit.options import (
    ClassifierOptions,
    EmbeddingOptions,
    JobOptions,
    LabelOptions,
    OutputOptions,
)
from snugfit.options.declaring import as_list
from snugfit.run import Run
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.opening.objects import is_a
from snugfit_storage.inputs.tables.features import READING_OPTIONS
from snugfit_storage.labels.classes import class_name
from snugfit_storage.labels.reading import read_labels
from snugfit_storage.table_options import TableOptions

GAUSSIAN_LANDMARKS = 256


@dataclass(kw_only=True, repr=False, eq=False)
class _RunEstimator(BaseEstimator, TableOptions, EmbeddingOptions, JobOptions, OutputOptions):
    """The fields are the options of `snugfit.fit`, and the constructor's parameters."""

    quiet: bool = True

    __eq__, __hash__ = object.__eq__, object.__hash__  # not by value, as the options compare

    def _fit(self, X: Any, labels: Any, **options: Any) -> None:
        _check_array(X, least_rows=2, estimator=self)
        self.run_ = api.fit(X, labels, **self.get_params(deep=False) | options)
        if hasattr(self, "feature_names_in_"):
            delattr(self, "feature_names_in_")
        self.n_features_in_ = self.run_.attributes["plan"]["data"]["columns"]
        if self._uses_every_column(X):
            validate_data(self, X, skip_check_array=True)
        elif names := self.run_.column_names:
            self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)

    def _apply(self, X: Any) -> Run:
        check_is_fitted(self)
        _check_array(X, least_rows=1, estimator=self)
        if self._uses_every_column(X):
            validate_data(self, X, skip_check_array=True, reset=False)
        options = {field.name: getattr(self, field.name) for field in fields(JobOptions)}
        # The run knows its columns by name, but not which matrix of an AnnData they came from.
        matrix = self.columns if is_a(X, "anndata", "AnnData") else None
        options |= {name: getattr(self, name) for name in (*READING_OPTIONS, "decimal")}
        return self.run_.predict(X, columns=matrix, **options)

    def _uses_every_column(self, X: Any) -> bool:
        """Whether scikit-learn's own checks of the count and names of columns apply."""
        roles = ("id_column", "label_column", "columns", "ignore_columns")
        if any(len(as_list(getattr(self, role))) for role in roles):
            return False
        if is_a(X, "pandas", "DataFrame") or is_a(X, "scipy.sparse", "sparray", "spmatrix"):
            return True
        return isinstance(X, np.ndarray | list | tuple) and np.ndim(X[0]) == 1

    def __getstate__(self) -> dict[str, Any]:
        """A connection cannot be pickled. Without one, the active client is used."""
        return super().__getstate__() | {"client": None}

    def __sklearn_clone__(self) -> Self:
        twin = BaseEstimator.__sklearn_clone__(copy.copy(self))
        twin.client = self.client
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class ClusterKernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _RunEstimator):
    """Virtual samples, whose inner products are a cluster kernel. It needs no labels.

    The parameters are the options of `snugfit.fit`, and X is anything that it takes. Results are
    arrays in memory, outside the budget: `run_` has them as lazy arrays.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        # Another's linear model has no kernel of its own, so `auto` gives it the Gaussian columns.
        needs_kernel = self.method == "auto" and not self.landmarks
        self._fit(X, None, **{"landmarks": GAUSSIAN_LANDMARKS} if needs_kernel else {})
        self._n_features_out = self.run_.virtual_samples.shape[1]
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """The fitted rows' own virtual samples."""
        return self.fit(X).run_.virtual_samples[:]

    def transform(self, X: Any) -> np.ndarray:
        """The virtual samples of unseen rows."""
        return self._apply(X).virtual_samples[:]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class ClusterKernelClassifier(ClassifierMixin, _RunEstimator, ClassifierOptions, LabelOptions):
    """A semi-supervised classifier. In y, -1, NaN, None and "" mark unlabelled rows.

    The parameters are the options of `snugfit.fit`, and X and y are anything that it takes.
    `unlabeled` is a value, or a list of them, to use in place of -1. `transduction_` and
    `classes_` are read from `run_`, so they follow `run_.classify`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        if y is None and self.label_column is None and not isinstance(X, str | os.PathLike):
            raise SnugfitError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if isinstance(y, np.ndarray) and y.ndim > 1:
            y = column_or_1d(y, warn=True)
        self._given_classes = _given_classes(y, self.unlabeled)
        self._fit(X, y)
        if not self.run_.classes:
            if labels := self.run_.stored_labels:
                labels.require_two_classes()
            raise SnugfitError("The data brings no labels. Pass y, or set label_column.")
        return self

    @property
    def classes_(self) -> np.ndarray:
        return np.sort(self._run_classes())

    @property
    def transduction_(self) -> np.ndarray:
        """The class of each fitted row."""
        return self._run_classes()[self.run_.prediction[:]]

    def predict(self, X: Any) -> np.ndarray:
        codes = self._apply(X).prediction[:]
        return self._run_classes()[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """One column for each of `classes_`."""
        probability = self._apply(X).probability[:]
        return probability[:, np.argsort(self._run_classes())]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that y labels."""
        found = self._apply(X)
        truth = read_labels(
            y,
            rows=len(found),
            ids=found.ids,
            unlabeled=as_list(self.unlabeled),
            known_classes=found.classes,
            frame=X,
        )
        if not len(truth):
            raise SnugfitError("y has no labelled row to score. Split with LabelledKFold.")
        predicted = np.array(found.classes, str)[found.prediction[truth.rows]]
        weights = None if sample_weight is None else np.asarray(sample_weight)[truth.rows]
        right = predicted == np.array(truth.classes, str)[truth.codes]
        return float(np.average(right, weights=weights))

    def _run_classes(self) -> np.ndarray:
        """In the run's order, but as y had them: a run holds "7" and 7.0 as the integer."""
        check_is_fitted(self)
        given, classes = self._given_classes, self.run_.classes
        places = {class_name(value): place for place, value in enumerate(given)}
        places |= {str(value): place for place, value in enumerate(given)}
        if all(str(name) in places for name in classes):
            return given[[places[str(name)] for name in classes]]
        return np.array(classes)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "run_") and bool(self.run_.classes)


def _check_array(X: Any, least_rows: int, estimator: BaseEstimator) -> None:
    """scikit-learn's rules for the shape and type of a plain array. Its values are not read."""
    if isinstance(X, np.ndarray | list | tuple):
        check_array(
            X,
            ensure_all_finite=False,
            allow_nd=True,
            ensure_min_samples=least_rows,
            estimator=estimator,
        )


def _given_classes(y: Any, unlabeled: Any) -> np.ndarray:
    """One value of y for each class. Empty where y is stored, and the run's spelling serves."""
    if isinstance(y, Mapping):
        y = list(y.values())
    if not (isinstance(y, np.ndarray | list | tuple) or is_a(y, "pandas", "Series", "Categorical")):
        return np.empty(0)
    labels, values = labelled_part(y, unlabeled)
    classes = values[np.unique(labels.codes, return_index=True)[1]]
    if classes.dtype.kind == "f":
        check_classification_targets(values)
    return classes
