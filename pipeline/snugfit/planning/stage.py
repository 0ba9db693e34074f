"""What a stage tells the planner, and the sizes from which it works that out."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from snugfit.embedding.extension import unseen_probes
from snugfit.graph.neighbours import index, regions
from snugfit.options import ModelOptions
from snugfit.planning.plans import Exchanges, ModelPlan, Workload
from snugfit.planning.resources import Need
from snugfit.preparation import scaling
from snugfit.solvers.landmarks import landmark_bytes

LEFT_BY_COPYING = 10 * 10**6


class Disk(NamedTuple):
    """The most that any data could bring, beyond what earlier stages have kept."""

    kept: int = 0  # from now on
    scratch: int = 0  # on top of that, while the stage runs


class Seconds(NamedTuple):
    passes: float = 0  # on one core, and shared among the tasks
    serial: float = 0
    last_pass: float = 0  # like `passes`, where it has a need of its own


@dataclass(frozen=True)
class Sizes:
    model: ModelPlan
    work: Workload
    options: ModelOptions
    block_rows: int
    copy_input: bool = False

    @property
    def rows(self) -> int:
        """In a block."""
        return min(self.block_rows, self.work.rows)

    @property
    def padded_rows(self) -> int:
        """In a stored array, whose last chunk is padded."""
        return self.work.rows + self.rows // 2

    @property
    def blocks(self) -> int:
        return -(-self.work.rows // self.block_rows)

    @property
    def nodes(self) -> int:
        """In a block, which holds whole regions."""
        largest = max(self.block_rows, regions.LARGEST_REGION * self.model.region_rows)
        return min(self.model.graph_rows, largest)

    @property
    def node_blocks(self) -> int:
        """Any two blocks in a row hold more than one could."""
        return 1 + 2 * ((self.model.graph_rows - 1) // self.block_rows)

    @property
    def used_columns(self) -> int:
        columns = self.work.columns
        return min(columns, scaling.MOST_SPARSE_COLUMNS) if self.work.sparse_values else columns

    @property
    def cell_bytes(self) -> int:
        """The centroids, and the cells near each region."""
        model = self.model
        cells = model.graph_rows // max(1, model.cell_rows)
        regions = 2 * model.graph_rows // max(1, model.region_rows)
        near = min(2 * cells, index.near_cell_count(unseen_probes(model.probes)))
        return 4 * (cells * self.work.dimensions + regions * near)

    @property
    def reduction_bytes(self) -> int:
        columns, dimensions = self.used_columns, self.work.dimensions
        directions = columns * dimensions if dimensions < columns else 0
        return (4 if self.work.sparse_values else 8) * directions + 24 * columns

    @property
    def left_by_copying(self) -> int:
        return LEFT_BY_COPYING + self.work.staging_imports if self.copy_input else 0

    @property
    def held(self) -> int:
        """What the driver keeps: the reduction, labels, cells, landmarks and exchanges' counts."""
        model, work = self.model, self.work
        kernel = landmark_bytes(model.landmarks, work.dimensions, model.rank) // 2
        counts = 64 * (work.rows // self.rows + 1) ** 2 if model.graph_rows else 0
        reading = self.reduction_bytes + self.left_by_copying
        return (
            reading
            + 150 * model.pool_rows
            + 16 * work.labels
            + 2 * self.cell_bytes
            + kernel
            + counts
        )


class Stage(Sizes):
    """The costs of one stage. Its kernels' byte formulas stand beside those kernels."""

    name: ClassVar[str]

    @classmethod
    def of(cls, sizes: Sizes) -> Self:
        return cls(**vars(sizes))

    def runs(self) -> bool:
        return True

    def memory(self) -> Need:
        raise NotImplementedError

    def last_pass_memory(self) -> Need | None:
        """Where that is lighter, so that more of its tasks can run at once."""
        return None

    def disk(self, exchanges: Exchanges) -> Disk:
        return Disk()

    def seconds(self) -> Seconds:
        raise NotImplementedError
