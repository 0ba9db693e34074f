"""The costs of the classifier, and the sizes that a budget allows it."""

from dataclasses import replace

from snugfit.embedding.pool import LINK_COLUMNS, pool_bytes
from snugfit.learning.experts import diffusion, kernel, logistic, svm, trees
from snugfit.learning.labelled import FOLDS, USUAL_ANCHORS, Capacity
from snugfit.learning.predictions import prediction_bytes
from snugfit.learning.training import PRIOR_VALUES, Training
from snugfit.numerics.tiling import tile_bytes
from snugfit.planning.embedding_stages import kernel_seconds
from snugfit.planning.plans import Exchanges, ModelPlan
from snugfit.planning.rates import FLOPS, SPARSE_PRODUCTS, VALUES
from snugfit.planning.resources import Need, Resources
from snugfit.planning.stage import Disk, Seconds, Stage

KERNEL_VALUES = 2**29  # rows × anchors: beyond the usual ones, anchors are for small data
ANCHORS = (6144, 4096, 2048, 1024, 768, 512, 384, 256, 192, 128)
FEWEST_WITH_TREES = 256


class Classify(Stage):
    """With no anchors in the model plan, its costs are those of the smallest classifier."""

    name = "classify"

    def runs(self) -> bool:
        return self.work.labels > 0

    def largest_within(self, resources: Resources) -> ModelPlan:
        """The most that fits with one task at a time, so that threads do not decide it."""
        sizes = [a for a in ANCHORS if a <= max(USUAL_ANCHORS, KERNEL_VALUES // self.work.rows)]
        choices = [(anchors, False) for anchors in sizes]
        if self.wants_trees:
            choices = [(a, True) for a in sizes if a >= FEWEST_WITH_TREES] + choices
        for anchors, with_trees in choices:
            model = replace(self.model, anchors=anchors, trees=with_trees)
            if resources.slots(replace(self, model=model).memory()):
                break
        return model

    def given_up(self) -> list[str]:
        lost = []
        if self.runs() and self.wants_trees and not self.model.trees:
            lost.append("trees, which tables gain from (more --memory)")
        if self.runs() and self.trained < self.work.labels:
            lost.append(f"all but {self.trained:,} labels serve only the graph's walk")
        return lost

    @property
    def blends(self) -> bool:
        return self.model.method == "auto" and self.options.classifier != "svm"

    @property
    def wants_trees(self) -> bool:
        takes = self.blends and self.options.classifier == "auto"
        return takes and self.work.has_table_columns and self.work.classes <= trees.MOST_CLASSES

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.model.anchors or ANCHORS[-1], max(2, self.work.classes))

    @property
    def trained(self) -> int:
        return min(self.work.labels, self.capacity.training_rows)

    @property
    def leading(self) -> int:
        return self.model.components or self.model.rank

    @property
    def read_bytes(self) -> int:
        """Of a row as the experts get it."""
        return 4 * (self.leading + self.work.dimensions + LINK_COLUMNS) + self.model.wide_bytes

    def training(self, predicting_slots: int) -> Training:
        options, anchors = self.options, self.capacity.anchors
        return Training(
            self.blends,
            options.classifier,
            options.class_prior,
            anchors,
            self.model.trees,
            options.seed,
            predicting_slots,
        )

    def memory(self) -> Need:
        work, problem = self.work, self._problem_bytes
        scored = min(work.rows, self.capacity.scored_rows)
        scores, held_out = (4 * work.classes * n for n in (scored, min(scored, work.labels)))
        task = self._largest_expert() + 5 * scores + 6 * held_out + 6 * tile_bytes(work.classes)
        blending = max(
            22 * held_out + 8 * scores,
            pool_bytes(self.model.pool_rows) + 200 * self.model.pool_rows,
            20 * PRIOR_VALUES if self.options.class_prior else 0,
        )
        applying = self.predicting()
        held = self.held + problem + applying.held
        sent = problem + applying.sent
        return Need(max(task, applying.task), blending + 8 * tile_bytes(1), held, sent)

    def last_pass_memory(self) -> Need:
        applying = self.predicting()
        return replace(applying, held=self.held + self._problem_bytes + applying.held)

    def _largest_expert(self) -> int:
        """The working memory of training it."""
        capacity, rows, classes = self.capacity, self.trained, self.work.classes
        leading, dimensions, pool = self.leading, self.work.dimensions, self.model.pool_rows
        anchors, columns = (
            kernel.anchor_count(rows, capacity.anchors),
            dimensions + self.model.wide_bytes,
        )
        needs = [
            rows * (self.read_bytes + 4 * leading) + 40 * leading * (leading + classes),
            min(12 * rows * columns, 64 * capacity.values + 24 * rows * dimensions)
            + 20 * min(rows, capacity.level, columns) ** 2
            + 64 * min(capacity.values, self._logistic_columns * classes),
        ]
        if self.options.classifier == "svm":
            needs.append(rows * (svm.BYTES_PER_VALUE * leading + self.read_bytes))
        if self.blends:
            used, width = min(rows, kernel.ROWS_PER_ANCHOR * capacity.level), self._kernel_columns
            # A fold may be solved exactly where all rows are not.
            system = max(5 * min(rows, capacity.anchors) ** 2, 20 * anchors**2 * (anchors < rows))
            walked = min(classes, diffusion.SLAB + diffusion.KEPT)
            walked *= diffusion.folds_together(capacity)
            needs += [
                pool_bytes(pool) + pool * 44 * walked,
                system + 20 * anchors * classes + used * (self.read_bytes + 12 * width),
                24 * dimensions * (dimensions + classes),
            ]
        if self.model.trees:
            features = min(rows * trees.MOST_COLUMNS, 2 * capacity.values, rows * columns)
            needs.append(12 * features + 48 * rows * classes + self._tree_bytes)
        return max(needs)

    @property
    def _kernel_columns(self) -> int:
        wide, capacity = self.model.wide_bytes, self.capacity
        most = wide if capacity.anchors > capacity.level else kernel.MOST_COLUMNS
        return max(self.work.dimensions, min(wide, most))

    @property
    def _logistic_columns(self) -> int:
        """Sparse rows bring columns with each label."""
        work, wide = self.work, self.model.wide_bytes
        return work.dimensions + min(work.columns, wide * self.trained)

    @property
    def _tree_bytes(self) -> int:
        return 140 * min(self.capacity.values // 4, 2 * trees.TREES * self.trained) + 2**20

    @property
    def _classifier_bytes(self) -> int:
        work, capacity, pool = self.work, self.capacity, self.model.pool_rows
        size = 8 * pool + 4 * work.classes * (self.leading + 3 * work.dimensions)
        if self.blends:
            size += 8 * pool * min(work.classes, diffusion.SLAB)
            size += 4 * min(capacity.values, self._logistic_columns * work.classes)
            size += 4 * min(self.trained, capacity.anchors) * (work.classes + self._kernel_columns)
        return size + self._tree_bytes if self.model.trees else size

    @property
    def _problem_bytes(self) -> int:
        """With the views of its rows."""
        work, capacity = self.work, self.capacity
        random, scored = (min(work.rows, n) for n in (capacity.random_rows, capacity.scored_rows))
        rows = (self.trained + random + scored) * self.read_bytes + 100 * work.labels
        return rows + 200 * self.model.pool_rows + 8 * work.dimensions * (self.trained + random)

    def predicting(self) -> Need:
        """The need of applying a classifier that is trained already."""
        size, libraries = self._classifier_bytes, trees.IMPORT_BYTES if self.model.trees else 0
        read = self.read_bytes + 4 * self.model.columns
        task = prediction_bytes(self.rows, self.model.columns, read, self.work.classes)
        return Need(task, 0, 2 * size + libraries, size + libraries)

    @property
    def row_bytes(self) -> int:
        return 4 * (self.work.classes + 2)

    def disk(self, exchanges: Exchanges) -> Disk:
        scores = 32 * self.work.classes * min(self.work.labels, self.capacity.scored_rows)
        scratch = 2 * self._problem_bytes + self._classifier_bytes + scores + 2**22
        return Disk(self.padded_rows * self.row_bytes + self._classifier_bytes, scratch)

    def seconds(self) -> Seconds:
        work, rows, classes = self.work, self.trained, self.work.classes
        columns = work.dimensions + self.model.wide_bytes
        for_a_row = (
            self.read_bytes / 4 + 5 * classes
        ) / VALUES + 2 * classes * self.leading / FLOPS
        fits = 1 + max(1, min(FOLDS, 160 // classes))
        penalties = len(logistic.PENALTIES) if rows * columns * classes <= logistic.CHEAP else 1
        steps = (
            logistic.STEPS
            * fits
            * penalties
            * (classes * work.dimensions <= self.capacity.values // 4)
        )
        training = steps * rows * classes * (2 * min(rows, columns) / FLOPS + 1 / VALUES)
        if self.blends:
            anchors = kernel.anchor_count(rows, self.capacity.anchors)
            anchors *= classes <= self.capacity.anchors // 2
            for_a_row += kernel_seconds(self, anchors, classes) / 2
            for_a_row += classes * (2 * (columns + 2 * work.dimensions) / FLOPS + 6 / VALUES)
            walked = classes if classes <= diffusion.MOST_CLASSES else 0
            training += fits * walked * self.model.pool_rows * 400 / SPARSE_PRODUCTS
            training += 12 * anchors**2 * min(rows, kernel.ROWS_PER_ANCHOR * anchors) / FLOPS
        if self.model.trees:
            for_a_row, training = for_a_row + 2000 / VALUES, training + 1
        return Seconds(training, 0.1, work.rows * for_a_row)
