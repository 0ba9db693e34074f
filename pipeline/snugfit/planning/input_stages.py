"""The costs of the stages that bring input rows to reduced rows."""

from dataclasses import replace

from snugfit.execution.rows import CHUNK_BYTES
from snugfit.planning.plans import Exchanges, Workload
from snugfit.planning.rates import FLOPS, SPARSE_PRODUCTS, VALUES
from snugfit.planning.resources import Need
from snugfit.planning.stage import Disk, Seconds, Sizes, Stage
from snugfit.preparation import projection, reduction, sampling, scaling

READ_VALUES = 2**20
READ_BYTES = 10 * 10**6
COPY_READ_BYTES = 16 * 10**6  # of reading our own copy of an input
ID_BYTES = 48


class Copy(Stage):
    name = "copy"

    def runs(self) -> bool:
        return self.copy_input

    def memory(self) -> Need:
        return Need(driver=self.work.staging_memory)

    def seconds(self) -> Seconds:
        return Seconds(serial=10 * self.work.rows * self.work.values_per_row / VALUES)


class Sample(Stage):
    name = "sample"

    @property
    def blind(self) -> Workload:
        """The workload as it looked before the sample was seen."""
        return replace(self.work, dimensions=self.work.most_dimensions or self.work.dimensions)

    @property
    def sampled(self) -> int:
        return sampling.sample_rows((self.work.rows, self.work.columns), self.work.sparse_values)

    def memory(self) -> Need:
        work, columns, is_sparse = self.blind, self.used_columns, bool(self.work.sparse_values)
        learning = scaling.scaling_bytes(work.rows, work.columns, is_sparse)
        if work.dimensions < columns:
            projecting = projection.projection_bytes(work.rows, columns, work.dimensions, is_sparse)
            learning = max(learning, projecting)
        task = sampling.sampling_bytes(_read_bytes(self), work.values_per_row)
        piece = sampling.sampling_bytes(0, work.values_per_row)
        return Need(task + 8 * work.columns, learning + piece, self.left_by_copying)

    def disk(self, exchanges: Exchanges) -> Disk:
        work = self.blind
        sample = (60 if work.sparse_values else 9) * self.sampled * work.values_per_row
        return Disk(scratch=sample + 8 * self.used_columns * (work.dimensions + 6))

    def seconds(self) -> Seconds:
        work, columns = self.blind, self.used_columns
        products = 5 if columns <= projection.NARROW else 12
        for_a_row = products * _projecting(work) + 5 * work.values_per_row / VALUES
        orthogonalising = 30 * columns * work.dimensions**2 / FLOPS * (work.dimensions < columns)
        return Seconds(serial=self.sampled * for_a_row + orthogonalising + 0.02)


class Reduce(Stage):
    name = "reduce"

    def memory(self) -> Need:
        work, sent = self.work, self.reduction_bytes
        task = reduction.reduction_bytes(
            self.rows, _read_bytes(self), work.values_per_row, work.dimensions
        )
        if self.model.wide_bytes:
            task += 3 * CHUNK_BYTES
        if work.has_ids:
            task = max(task, _read_bytes(self) + 4 * CHUNK_BYTES)
        return Need(task + 8 * work.columns, 0, sent + self.left_by_copying, sent)

    def disk(self, exchanges: Exchanges) -> Disk:
        dimensions = self.work.dimensions
        model = 16 * self.used_columns * (dimensions + 6) + 10**4 * dimensions
        return Disk(model + self.padded_rows * self.row_bytes)

    @property
    def row_bytes(self) -> int:
        ids = max(ID_BYTES, self.work.id_bytes - ID_BYTES) if self.work.has_ids else 0
        return 4 * self.work.dimensions + self.model.wide_bytes + ids

    def seconds(self) -> Seconds:
        work = self.work
        read = (30 if work.sparse_values else 0.7) * work.values_per_row
        moving = (read + 2 * (work.dimensions + self.model.wide_bytes)) / VALUES
        return Seconds(work.rows * (moving + 2 * _projecting(work)))


def read_rows(work: Workload) -> int:
    """Fewer where some stretch of sparse rows is much fuller than the rest."""
    rows = max(1, READ_VALUES // work.stored_values)
    while work.read_bytes and work.read_bytes(rows) - work.read_bytes(1) > READ_BYTES:
        rows = max(1, rows // 2)
    return rows


def _read_bytes(sizes: Sizes) -> int:
    work = sizes.work
    if sizes.copy_input or work.read_bytes is None:
        return COPY_READ_BYTES
    return work.read_bytes(min(work.rows, max(read_rows(work), work.chunk_rows)))


def _projecting(work: Workload) -> float:
    """Seconds for a row."""
    if work.dimensions >= work.columns:
        return 0
    rate = 6 * SPARSE_PRODUCTS if work.sparse_values else FLOPS
    return 2 * work.values_per_row * work.dimensions / rate
