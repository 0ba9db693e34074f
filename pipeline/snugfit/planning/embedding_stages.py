"""The costs of the stages that bring reduced rows to virtual samples."""

from dataclasses import replace

from snugfit.embedding import lank, pool
from snugfit.embedding.extension import EXTENSION_PROBES, extension_bytes
from snugfit.embedding.model import virtual_sample_bytes
from snugfit.graph import export, matrix, operator, symmetrising, weights
from snugfit.graph.neighbours import index, search
from snugfit.planning.plans import Exchanges
from snugfit.planning.rates import FLOPS, SPARSE_PRODUCTS, VALUES
from snugfit.planning.resources import Need
from snugfit.planning.stage import Disk, Seconds, Sizes, Stage
from snugfit.solvers import exact, landmarks, nystrom, spgd_svt
from snugfit.solvers.chebyshev import ONE_CYCLE

MEMBERSHIP_BYTES = 48  # for each node: which rows it stands for
EDGE_BYTES = 60  # an edge as found, and twice in the symmetric matrix
FIRST_TALLS, LATER_TALLS = 2, 6  # matrices that a cycle of the eigensolver holds at once
USUAL_STEPS = 25  # of SoCK


class GraphStage(Stage):
    def runs(self) -> bool:
        return self.model.graph_rows > 0

    @property
    def edges(self) -> int:
        return self.model.graph_rows * (self.model.neighbors + 1)

    @property
    def patches(self) -> int:
        return lank.patch_count(self.model.graph_rows, self.model.components)

    @property
    def subspace(self) -> int:
        return lank.subspace_columns(self.model.components, self.model.iterations)


class Index(GraphStage):
    name = "index"

    def memory(self) -> Need:
        model, dimensions = self.model, self.work.dimensions
        sampled = min(self.work.rows, index.tree_sample_rows(model.graph_rows, model.region_rows))
        task = index.indexing_bytes(max(self.rows, self.nodes), model.region_rows, dimensions)
        return Need(task, 5 * 4 * dimensions * sampled, self.held)

    def disk(self, exchanges: Exchanges) -> Disk:
        nodes, point = self.model.graph_rows, 4 * self.work.dimensions
        tables = 16 * self.blocks * self.node_blocks + 2 * self.cell_bytes
        return Disk(nodes * (point + MEMBERSHIP_BYTES) + tables, nodes * (point + 12))

    def seconds(self) -> Seconds:
        return Seconds(self.model.graph_rows * 25 * self.work.dimensions / VALUES)


class Neighbours(GraphStage):
    name = "neighbours"

    def memory(self) -> Need:
        nodes, dimensions, k = self.nodes, self.work.dimensions, self.model.neighbors
        task = max(
            search.search_bytes(nodes, nodes, dimensions, k, self.model.probed_cells),
            weights.linking_bytes(nodes, dimensions, k),
            symmetrising.symmetrising_bytes(nodes, k),
        )
        coarse = lank.coarse_bytes(self.patches, self.model.components)
        return Need(task, coarse // 2, self.held, self.cell_bytes)

    @property
    def block_in_flight(self) -> int:
        """The questions of one block of nodes, with their answers."""
        model = self.model
        question = search.question_bytes(self.work.dimensions, model.probed_cells)
        asked = question + 12 * model.neighbors + 16
        return self.nodes * asked * min(self.node_blocks, model.probes)

    def disk(self, exchanges: Exchanges) -> Disk:
        coarse = 12 * min(self.edges, self.patches**2 // 4) + 4 * self.patches * self.subspace
        searching = exchanges.search_blocks * self.block_in_flight
        return Disk(coarse, self.edges * (EDGE_BYTES + 24) + searching)

    def seconds(self) -> Seconds:
        model = self.model
        linking = (150 * model.neighbors + 10 * self.work.dimensions) / VALUES
        return Seconds(model.graph_rows * (_searching(self, model.probed_cells) + linking))


class Eigenpairs(GraphStage):
    name = "eigenpairs"

    def memory(self) -> Need:
        coarse = lank.coarse_bytes(self.patches, self.model.components)
        task = operator.operator_bytes(self.nodes, self.subspace, self.model.neighbors)
        return Need(task, coarse, self.held + coarse // 6)

    def memory_with_slab(
        self, slack: float, columns: int, with_matrix: bool, sharing: int = 0
    ) -> Need:
        """Where tasks hold these columns for all nodes, or that many threads share them."""
        usual, nodes, k = self.memory(), self.model.graph_rows, self.model.neighbors
        task = operator.slab_bytes(nodes, self.nodes, columns, k, max(1, sharing), slack)
        if sharing:
            return replace(usual, driver=max(usual.driver, task))
        if with_matrix:
            task += matrix.matrix_bytes(nodes, k)
        return replace(usual, task=max(usual.task, task))

    @property
    def column_in_flight(self) -> int:
        """The halos of one column. A node goes to a block only along an edge."""
        return 4 * self.model.graph_rows * min(self.node_blocks, 3 + 2 * self.model.neighbors)

    def disk(self, exchanges: Exchanges) -> Disk:
        model, products = self.model, 8 * (4 * self.subspace) ** 2
        talls = FIRST_TALLS if model.iterations <= ONE_CYCLE else LATER_TALLS
        solving = talls * 4 * model.graph_rows * self.subspace + products * self.node_blocks
        scratch = self.edges * EDGE_BYTES + solving + 2 * exchanges.halo_bytes
        vectors = 4 * model.graph_rows * model.components  # they take the place of a tall matrix
        return Disk(products * (2 + model.iterations // 12) + vectors, scratch - vectors)

    def seconds(self) -> Seconds:
        products = self.subspace * (4 * self.model.likely_passes / 3) * 1.5 * self.model.neighbors
        coarse = 5e-7 * self.patches * self.subspace
        return Seconds(self.model.graph_rows * products / SPARSE_PRODUCTS, coarse)


class KeepGraph(GraphStage):
    name = "keep graph"

    def runs(self) -> bool:
        return self.options.keep_graph

    def memory(self) -> Need:
        task = export.export_bytes(max(self.rows, self.nodes), self.model.neighbors)
        return Need(task, 0, self.held)

    def disk(self, exchanges: Exchanges) -> Disk:
        entries = self.edges + self.work.rows
        return Disk(24 * entries + 2**22, self.edges * EDGE_BYTES + 76 * entries)

    def seconds(self) -> Seconds:
        return Seconds(self.model.graph_rows * 150 * self.model.neighbors / VALUES)


class Linking(Stage):
    name = "links"

    def memory(self) -> Need:
        model = self.model
        task = pool.linking_bytes(max(self.rows, self.nodes), max(model.neighbors, pool.LINKS))
        if model.graph_rows:
            return Need(task, pool.pool_bytes(model.pool_rows), self.held)
        points = 4 * model.pool_rows * self.work.dimensions
        reading = 8 * min(self.rows, 4096) * self.work.dimensions
        return Need(task + points + reading, task + 4 * points, self.held, points)

    def disk(self, exchanges: Exchanges) -> Disk:
        links, model = 4 * pool.LINK_COLUMNS * self.padded_rows, self.model
        points = 0 if model.graph_rows else 4 * self.work.dimensions
        edges = model.graph_rows * (model.neighbors + 1) * EDGE_BYTES
        return Disk(
            links + 3 * model.pool_rows * (200 + points), edges + links + 8 * self.work.rows
        )

    def seconds(self) -> Seconds:
        compared = 0 if self.model.graph_rows else self.model.pool_rows
        searching = compared * (2 * self.work.dimensions / FLOPS + 1 / VALUES)
        return Seconds(self.work.rows * (searching + 500 / VALUES))


class Kernel(Stage):
    name = "kernel"

    def runs(self) -> bool:
        return self.model.landmarks > 0

    def memory(self) -> Need:
        model, dimensions = self.model, self.work.dimensions
        if model.method == "exact":
            return Need(exact.exact_bytes(self.work.rows, dimensions, model.rank), 0, self.held)
        formula = spgd_svt.spgd_bytes if model.method == "sock" else nystrom.nystrom_bytes
        return Need(*formula(self.rows, dimensions, model.landmarks, model.rank), self.held)

    def disk(self, exchanges: Exchanges) -> Disk:
        model, dimensions = self.model, self.work.dimensions
        kept = 12 * model.landmarks * (dimensions + model.rank)
        if model.method == "exact":
            return Disk(kept)
        inner = nystrom.inner_rank(model.landmarks, model.rank)
        tasks = min(self.blocks, 16 + 4 * self.blocks * model.kernel_rows // self.work.rows)
        landmarks = 4 * model.landmarks * (inner + 3 * dimensions)
        if model.method != "sock":
            return Disk(kept, landmarks + 8 * inner**2 * (tasks + 1))
        joined = model.rank + spgd_svt.feature_count(model.rank)
        iterates = 5 * model.kernel_rows * (dimensions + 2 * model.rank)
        rotations = 4 * model.rank * joined * model.iterations
        return Disk(kept, landmarks + 8 * joined**2 * (tasks + 1) + iterates + rotations)

    def seconds(self) -> Seconds:
        model, steps = self.model, 0
        if model.method == "sock":
            steps = min(model.iterations, USUAL_STEPS) if model.tolerance else model.iterations
        solving = sum(kernel_seconds(self, model.landmarks, rank) for rank in (0, 3 * model.rank))
        solving += steps * (20 * model.rank**2 / FLOPS + 4 * model.rank / VALUES)
        return Seconds(model.kernel_rows * solving, 7 * model.landmarks**3 / FLOPS + 0.02 * steps)


class VirtualSamples(Stage):
    name = "virtual samples"

    @property
    def is_extended(self) -> bool:
        return 0 < self.model.graph_rows < self.work.rows

    def memory(self) -> Need:
        sent = self.cell_bytes if self.is_extended else 0
        return Need(self.task_bytes(self.nodes, self.is_extended), 0, self.held, sent)

    def task_bytes(self, nodes: int, extended: bool) -> int:
        model, rows, dimensions = self.model, self.rows, self.work.dimensions
        task = virtual_sample_bytes(rows, dimensions, model.components, model.columns)
        task += landmarks.landmark_bytes(model.landmarks, dimensions, model.rank)
        if not extended:
            return max(task, 12 * model.components * nodes)
        searching = search.search_bytes(
            rows, nodes, dimensions, model.neighbors, model.probed_cells
        )
        return max(task, searching, extension_bytes(rows, nodes, model.components, model.neighbors))

    @property
    def block_in_flight(self) -> int:
        """What one block of rows has on disk while the graph's values are brought to it."""
        if self.is_extended:
            return self.extension_in_flight(self.node_blocks, EXTENSION_PROBES)
        return self.rows * (4 + 4 * self.model.components) if self.model.graph_rows else 0

    def extension_in_flight(self, node_blocks: int, probes: int) -> int:
        """A block's questions with their answers, or its requests with their values."""
        k, reached = self.model.neighbors, min(node_blocks, probes)
        asking = reached * (search.question_bytes(self.work.dimensions, probes) + 12 * k + 4)
        return self.rows * max(asking, 13 * k + min(reached, k) * (4 + 4 * self.model.components))

    def disk(self, exchanges: Exchanges) -> Disk:
        in_flight = exchanges.wave_blocks * self.block_in_flight
        return Disk(4 * self.padded_rows * self.model.columns, in_flight)

    def seconds(self) -> Seconds:
        model, bringing = self.model, 3 * self.model.components / VALUES
        if self.is_extended:
            bringing = 4 * bringing + 1.8 * _searching(self, EXTENSION_PROBES)
        kernel = kernel_seconds(self, model.landmarks, model.rank)
        return Seconds(self.work.rows * (bringing + kernel + 2 * model.columns / VALUES))


def kernel_seconds(sizes: Sizes, landmarks: int, rank: int) -> float:
    """For a row."""
    return landmarks * (2 * (sizes.work.dimensions + rank) / FLOPS + 0.5 / VALUES)


def _searching(sizes: Sizes, probes: int) -> float:
    """Seconds for a row."""
    compared = min(sizes.model.graph_rows, probes * sizes.model.cell_rows * 1.25 + 800)
    return compared * (2 * sizes.work.dimensions / FLOPS + 0.9 / VALUES)
