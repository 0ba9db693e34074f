"""Cross-validation and scoring where most rows have no label."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection import BaseCrossValidator, StratifiedKFold
from sklearn.utils import _safe_indexing  # public, despite its name

from snugfit.options.declaring import as_list
from snugfit_storage.errors import SnugfitError
from snugfit_storage.labels.reading import Labels, read_labels


def labelled_part(y: Any, unlabeled: Any) -> tuple[Labels, np.ndarray]:
    """The labels in y as `fit` reads them, and y's own values at their rows."""
    labels = read_labels(y, rows=len(y), unlabeled=as_list(unlabeled))
    is_list = isinstance(y, list | tuple)
    values = np.asarray(y, object if is_list else None).reshape(-1)[labels.rows]
    # Numbers that were boxed only to stand beside None: scikit-learn's metrics refuse them so.
    if values.dtype == object and (is_list or not all(isinstance(v, str) for v in values)):
        values = np.array(values.tolist())
    return labels, values


class LabelledKFold(BaseCrossValidator):
    """Stratified folds of the labelled rows. Unlabelled rows are in every training fold."""

    def __init__(
        self,
        n_splits: int = 5,
        *,
        shuffle: bool = False,
        random_state: Any = None,
        unlabeled: Any = None,
    ) -> None:
        self.n_splits, self.shuffle, self.random_state = n_splits, shuffle, random_state
        self.unlabeled = unlabeled

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _iter_test_indices(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[np.ndarray]:
        if y is None:
            raise SnugfitError("LabelledKFold needs y, to tell which rows are labelled.")
        labels, _ = labelled_part(y, self.unlabeled)
        labels.require_two_classes()
        folds = StratifiedKFold(self.n_splits, shuffle=self.shuffle, random_state=self.random_state)
        for _, test in folds.split(labels.rows, labels.codes):
            yield labels.rows[test]


@dataclass(frozen=True)
class LabelledScorer:
    """A scorer that sees only labelled rows. `scoring` is a name, or comes from `make_scorer`."""

    scoring: str | Callable[..., float] = "accuracy"
    unlabeled: Any = None

    def __post_init__(self) -> None:
        check_scoring(scoring=self.scoring)  # a search would turn a later error into NaN scores

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        labels, values = labelled_part(y, self.unlabeled)
        if not len(labels):
            raise SnugfitError("y has no labelled row to score. Split with LabelledKFold.")
        weights = {}
        if sample_weight is not None:
            weights["sample_weight"] = np.asarray(sample_weight)[labels.rows]
        scorer = check_scoring(estimator, self.scoring)
        return scorer(estimator, _safe_indexing(X, labels.rows), values, **weights)
