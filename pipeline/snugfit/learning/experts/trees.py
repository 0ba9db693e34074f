"""Extremely randomised trees and boosted trees, grown by scikit-learn and kept as plain arrays."""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from snugfit.learning.calibration import softmax
from snugfit.learning.experts.protocol import Trained, cross_validated
from snugfit.learning.labelled import FOLDS, Problem
from snugfit.learning.rows import Batch
from snugfit.preparation.sampling import as_dense
from snugfit_storage.errors import DamagedError

IMPORT_BYTES = 70 * 10**6
MOST_COLUMNS = 256
TREES_PER_FOLD = 16
TREES = FOLDS * TREES_PER_FOLD
ROUNDS, RATE, LEAVES, ROUND_ROWS = 50, 0.15, 20, 4096
BOOSTED_LABELS_PER_CLASS = 20  # at least
MOST_CLASSES = 64


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees, one tree after another. Each leaf's values are a row of a CSR."""

    columns: np.ndarray
    starts: np.ndarray
    left: np.ndarray  # within the tree; -1 at a leaf
    right: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    value_starts: np.ndarray
    value_codes: np.ndarray
    values: np.ndarray
    offsets: np.ndarray
    are_votes: bool  # the sums are probabilities, and not logits

    @classmethod
    def of(
        cls, columns: np.ndarray, grown: list[_Grown], offsets: np.ndarray, are_votes: bool
    ) -> Trees:
        left, right, features, thresholds, values = zip(*grown, strict=True)
        starts, table = np.cumsum([0, *map(len, left)]), sparse.vstack(values, format="csr")
        nodes = [np.concatenate(part, dtype=np.int32) for part in (left, right, features)]
        leaves = table.indptr, table.indices, table.data.astype(np.float32)
        splits = np.concatenate(thresholds)
        return cls(
            columns,
            starts,
            nodes[0],
            nodes[1],
            nodes[2],
            splits,
            *leaves,
            offsets.astype("f4"),
            are_votes,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _compiled(self) -> list[Any]:
        """scikit-learn walks a tree several times as fast as NumPy can. It checks no index."""
        from sklearn.tree import ExtraTreeRegressor

        # The class and its node type are private and change, so a pickled blank tree gives them.
        blank = ExtraTreeRegressor(random_state=0).fit(np.zeros((1, len(self.columns))), [0])
        tree_class, arguments, blank_state = blank.tree_.__reduce__()
        trees = []
        for first, last in pairwise(self.starts.tolist()):
            nodes = np.zeros(last - first, blank_state["nodes"].dtype)
            nodes["left_child"], nodes["right_child"] = (
                self.left[first:last],
                self.right[first:last],
            )
            nodes["feature"] = self.features[first:last]
            nodes["threshold"] = self.thresholds[first:last]
            inner = np.flatnonzero(nodes["left_child"] != -1)
            ends, used = (
                np.stack([nodes[f"{side}_child"][inner] for side in ("left", "right")]),
                nodes["feature"][inner],
            )
            is_sound = (
                (ends > inner) & (ends < len(nodes)) & (used >= 0) & (used < len(self.columns))
            )
            if not (len(nodes) and is_sound.all()):
                raise DamagedError("The run's trees are damaged. Run classify again.")
            trees.append(tree_class(*arguments))
            values = np.zeros((len(nodes), 1, 1))
            state = {"node_count": len(nodes), "nodes": nodes, "values": values}
            trees[-1].__setstate__(blank_state | state)
        return trees

    def logits(self, rows: Batch) -> np.ndarray:
        features, count = _features(rows, self.columns), len(self.starts) - 1
        leaves = np.empty((count, len(rows)), np.int32)
        for number, tree in enumerate(self._compiled):
            leaves[number] = self.starts[number] + tree.apply(features)
        starts = np.arange(len(rows) + 1, dtype=np.int32) * count
        entries = np.ones(leaves.size, np.float32), leaves.T.ravel(), starts
        reached = sparse.csr_array(entries, (len(rows), len(self.left)))
        values = self.values, self.value_codes, self.value_starts
        table = sparse.csr_array(values, (len(self.left), len(self.offsets)))
        sums = (reached @ table).toarray() + self.offsets
        return np.log(sums + np.float32(1e-9)) if self.are_votes else sums


_Grown = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, sparse.csr_array]


def _grown(tree: Any, values: np.ndarray) -> _Grown:
    leaves = sparse.csr_array(values * (tree.children_left < 0)[:, None])
    parts = tree.children_left, tree.children_right, tree.feature, tree.threshold
    return *(part.copy() for part in parts), leaves  # type: ignore[return-value]


def _features(rows: Batch, columns: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(as_dense(rows.columns[:, columns]), np.float32)


def _chosen_features(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Of many columns, those that most often differ from their usual value."""
    columns, rows = problem.tree_columns, problem.rows
    sample = problem.random[:1024].columns
    if not len(columns):
        columns = np.arange(sample.shape[1])
    busy = np.asarray((sample != 0).sum(axis=0))[columns]
    most = min(MOST_COLUMNS, max(16, 2 * problem.capacity.values // len(rows)))
    busiest = np.argsort(-busy, kind="stable")[:most]
    columns = np.sort(columns.take(busiest))
    steps = range(0, len(rows), 1024)
    return columns, np.vstack([_features(rows[start : start + 1024], columns) for start in steps])


def train_forest(problem: Problem) -> Trained:
    """Each fold's trees leave that fold out, so that the held-out scores cost nothing."""
    from sklearn.tree import ExtraTreeClassifier

    (columns, features), codes = _chosen_features(problem), problem.codes
    weights, random = problem.weights(codes), np.random.RandomState(problem.seed % 2**32)
    leaves = problem.capacity.values // (8 * TREES)
    tree = ExtraTreeClassifier(
        max_features=0.4,
        max_leaf_nodes=leaves if len(codes) > leaves else None,
        random_state=random,
    )
    none = np.zeros(problem.classes)
    everything: list[Any] = []
    held_out, scored = np.empty((len(problem.held), len(none)), "f4"), dict(problem.scored_folds())
    for fold in range(FOLDS):
        kept, grown = weights * (problem.folds != fold), []
        for _ in range(TREES_PER_FOLD):
            fitted = tree.fit(features, codes, kept, check_input=False).tree_
            grown.append(_grown(fitted, fitted.value[:, 0] / TREES_PER_FOLD))
        if fold in scored:
            rows = problem.rows[problem.held[scored[fold]]]
            held_out[scored[fold]] = Trees.of(columns, grown, none, True).logits(rows)
        everything += [(*nodes, values / FOLDS) for *nodes, values in grown]
    return Trained(Trees.of(columns, everything, none, True), held_out)


def train_boosted(problem: Problem) -> Trained:
    """Newton boosting in which one tree a round serves all classes."""
    from sklearn.tree import DecisionTreeRegressor

    columns, all_features = _chosen_features(problem)

    def fit(fold: int) -> Trees:
        kept, random = problem.folds != fold, np.random.RandomState(problem.seed % 2**32)
        features, codes = all_features[kept], problem.codes[kept]
        targets, weights = codes[:, None] == np.arange(problem.classes), problem.weights(codes)
        tree = DecisionTreeRegressor(
            max_leaf_nodes=LEAVES,
            max_features=0.4,
            min_samples_leaf=int(np.clip(len(codes) // 30, 2, 15)),
            random_state=random,
        )
        offsets, grown = np.log(problem.shares), []
        logits = np.tile(offsets, (len(codes), 1))
        for _ in range(ROUNDS):
            chances = softmax(logits)
            rows = random.permutation(len(codes))[:ROUND_ROWS]
            residuals = targets - chances
            fitted = tree.fit(
                features[rows], residuals[rows], weights[rows], check_input=False
            ).tree_
            reached = fitted.apply(features)
            adding = sparse.csr_array(
                (weights, (reached, np.arange(len(codes)))), (fitted.node_count, len(codes))
            )
            steps = RATE * (adding @ residuals) / (adding @ (chances * (1 - chances)) + 1)
            steps *= 1 - 1 / problem.classes
            logits += steps[reached]
            grown.append(_grown(fitted, steps))
        return Trees.of(columns, grown, offsets, False)

    return cross_validated(problem, fit)
