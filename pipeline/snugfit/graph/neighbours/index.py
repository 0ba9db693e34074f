"""The neighbour index: distinct rows, called nodes, stored cell by cell.

Rows are repartitioned by region, copies and near-copies are merged, and each region is cut
into cells. Node numbers follow regions and cells, so they do not depend on the blocks.
"""

import functools
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from snugfit.execution.engine import Engine, Span, consecutive_groups, spans
from snugfit.execution.exchange import Exchange, Inbox
from snugfit.execution.rows import RowBlocks, drawn, sample
from snugfit.graph.neighbours.near_copies import burst_leaders
from snugfit.graph.neighbours.regions import SAMPLES_PER_REGION, RegionTree, grow_tree, k_means
from snugfit.numerics.distances import DistancesTo
from snugfit.numerics.grouping import positions_by_key, ranges_holding
from snugfit.numerics.hashing import distinct_rows, hash_uniform, row_hashes
from snugfit.numerics.tiling import tile_bytes
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record, load_record, save_record
from snugfit_storage.store.rowarray import RowArray, write_group

RANKED_REGIONS = 64  # in a task
SHORTLIST = 6  # times the cells near a region, which are picked from those nearest to its middle
NODE_CHUNK_BYTES = 2**19  # small, since one unseen row reads a chunk for each cell it probes


@dataclass(frozen=True)
class NodeIndex:
    """Each `*_starts` has one entry more than there are cells, regions or blocks."""

    run: Store
    tree: RegionTree
    centroids: np.ndarray
    cell_starts: np.ndarray  # in nodes
    region_starts: np.ndarray  # in cells
    block_starts: np.ndarray  # in regions
    near_cells: np.ndarray  # for each region, the cells among which its points choose their probes
    pool_starts: np.ndarray  # in nodes, of each pool node
    # Tables hold many exact ties, and which of them a heap keeps depends on the order of the
    # blocks. Stretching each node's distances by its own share of this amount breaks them.
    tie_break: float = 5e-4

    @property
    def nodes(self) -> int:
        return int(self.cell_starts[-1])

    @property
    def id_type(self) -> np.dtype:
        """For stored node numbers, and -1."""
        return np.dtype(np.int32 if self.nodes < 2**31 else np.int64)

    def stretch(self, nodes: np.ndarray) -> np.ndarray:
        return (1 + self.tie_break * hash_uniform(nodes, 0)).astype(np.float32)

    @property
    def blocks(self) -> int:
        return len(self.block_starts) - 1

    @property
    def block_cells(self) -> np.ndarray:
        return self.region_starts[self.block_starts]

    @property
    def block_nodes(self) -> np.ndarray:
        return self.cell_starts[self.block_cells]

    def node_span(self, block: int) -> Span:
        first, last = self.block_nodes[block : block + 2].tolist()
        return first, last

    def region_slices(self, block: int) -> list[tuple[int, slice]]:
        """Each region of a block that has nodes, and their places in the block."""
        first, last = self.block_starts[block : block + 2].tolist()
        starts = self.cell_starts[self.region_starts[first : last + 1]]
        places = [slice(a - starts[0], b - starts[0]) for a, b in pairwise(starts)]
        return [(region, at) for region, at in enumerate(places, first) if at.stop > at.start]

    def pool_nodes(self, nodes: np.ndarray) -> np.ndarray:
        return ranges_holding(self.pool_starts, nodes)

    def points(self, block: int) -> RowArray:
        return RowArray.open(self.run / f"{schema.NODE_POINTS}/{block}")

    def to_record(self) -> Record:
        own = {name: value for name, value in vars(self).items() if name not in ("run", "tree")}
        return own | vars(self.tree)

    @classmethod
    def take_from(cls, record: Record, run: Store) -> NodeIndex:
        """Remove from the record what `to_record` put there."""
        tree = RegionTree(*(record.pop(field.name) for field in fields(RegionTree)))
        return cls(run, tree, *(record.pop(field.name) for field in fields(cls)[2:]))


def write_node_array(store: Store, block: int, values: np.ndarray) -> None:
    # Chunks of equal fill: a last one that was nearly all padding would waste disk.
    chunks = max(1, -(-values.nbytes // NODE_CHUNK_BYTES))
    place = store / str(block)
    RowArray.create(place, values.shape, values.dtype, -(-len(values) // chunks)).write(0, values)


class SentRows(NamedTuple):
    rows: np.ndarray  # the distinct ones
    regions: np.ndarray
    indexed: np.ndarray  # all rows that are in the graph, copies included
    stand_in: np.ndarray  # for each of those, a position in `rows`


class ArrivedRows(NamedTuple):
    rows: np.ndarray
    nodes: np.ndarray  # of each row, counted within the block
    first_row: np.ndarray  # of each node


@dataclass(frozen=True)
class Membership:
    """Which node each input row became, in two steps.

    A row block first merges its own copies, so that even a million of them are few to send.
    """

    store: Store

    def of_row_block(self, block: int) -> SentRows:
        return SentRows(**load_record(self.store, f"rows/{block}"))

    def of_node_block(self, block: int) -> ArrivedRows:
        return ArrivedRows(**load_record(self.store, f"nodes/{block}"))


def build_index(
    engine: Engine,
    reduced: RowArray,
    blocks: RowBlocks,
    run: Store,
    *,
    share: float,
    region_rows: int,
    cell_rows: int,
    pool_rows: int,
    probes: int,
    seed: int,
) -> tuple[NodeIndex, Membership]:
    """Index a random `share` of the rows."""
    wanted = tree_sample_rows(round(share * blocks.rows), region_rows)

    def grow() -> Record:
        points = sample(engine, "tree", blocks, {"z": reduced}, wanted, seed + 1)["z"]
        per_region = len(points) * region_rows / (share * blocks.rows)
        distinct = distinct_rows(points)
        # A sample has fewer copies than the whole, so this errs on the high side.
        nodes = round(share * blocks.rows * len(distinct) / len(points))
        return vars(grow_tree(distinct, per_region, seed)) | {"nodes": nodes}

    grown = engine.once("tree", grow)
    likely_nodes, tree = int(grown.pop("nodes")), RegionTree(**grown)
    members = Membership(engine.scratch / "members")
    locate = functools.partial(_locate, reduced, blocks, tree, members, share, seed)
    sizes = engine.map("locate", locate, range(len(blocks))).total()["sizes"]
    groups = consecutive_groups(sizes, blocks.block_rows)
    block_starts = np.array([0, *(stop for _, stop in groups)])

    point = ("point", np.float32, reduced.shape[1:])
    layout = np.dtype([("row", np.int64), ("region", np.int32), point])
    exchange = Exchange(engine.scratch / "by-region", layout, len(groups))
    route = functools.partial(_route, reduced, blocks, members, block_starts, exchange)
    inboxes = exchange.inboxes(
        engine, engine.map("route", route, range(len(blocks))).stacked("sent")
    )
    write_group(store := run / schema.NODE_POINTS)
    cut = functools.partial(
        _cut_into_cells, store, members, likely_nodes, cell_rows, pool_rows, seed
    )
    cells = engine.map("cells", cut, inboxes).joined()
    engine.discard(exchange.store)

    cell_starts = np.concatenate([[0], np.cumsum(cells["sizes"])])
    region_starts = np.searchsorted(cells["regions"], np.arange(tree.regions + 1))
    centroids = cells["centroids"]
    rank = functools.partial(_near_cells, tree, centroids, region_starts, near_cell_count(probes))
    near = engine.map("near-cells", rank, spans(tree.regions, RANKED_REGIONS)).joined()["cells"]
    pool_starts = np.cumsum([0, *cells["pool_sizes"]])
    starts = cell_starts, region_starts, block_starts
    index = NodeIndex(run, tree, centroids, *starts, near, pool_starts)
    return index, members


def near_cell_count(probes: int) -> int:
    return max(384, 4 * probes)


def tree_sample_rows(rows: int, region_rows: int) -> int:
    return max(512, SAMPLES_PER_REGION * rows // region_rows)


def indexing_bytes(block_rows: int, region_rows: int, dimensions: int) -> int:
    return (
        block_rows * (3 * 4 * dimensions + 80) + 16 * region_rows * dimensions + 4 * tile_bytes(1)
    )


def _locate(
    reduced: RowArray,
    blocks: RowBlocks,
    tree: RegionTree,
    members: Membership,
    share: float,
    seed: int,
    block: int,
) -> Record:
    span = blocks.span(block)
    rows = drawn(span, share, seed)
    points = reduced.read(*span)[rows - span[0]]
    _, firsts, stand_in = np.unique(row_hashes(points), return_index=True, return_inverse=True)
    regions = tree.locate(points[firsts])
    found = {"rows": rows[firsts], "regions": regions, "stand_in": stand_in.astype(np.int32)}
    save_record(members.store, f"rows/{block}", found | {"indexed": rows})
    return {"sizes": np.bincount(regions, minlength=tree.regions)}


def _route(
    reduced: RowArray,
    blocks: RowBlocks,
    members: Membership,
    block_starts: np.ndarray,
    exchange: Exchange,
    block: int,
) -> Record:
    span, sent = blocks.span(block), members.of_row_block(block)
    points = reduced.read(*span)[sent.rows - span[0]]
    receivers = np.searchsorted(block_starts, sent.regions, "right") - 1
    return exchange.scatter(block, receivers, row=sent.rows, region=sent.regions, point=points)


def _cut_into_cells(
    store: Store,
    members: Membership,
    all_nodes: int,
    cell_rows: int,
    pool_rows: int,
    seed: int,
    inbox: Inbox,
) -> Record:
    arrived = inbox.read()
    nodes = np.empty(len(arrived), np.int32)
    chosen, centroids, sizes, regions, pool_sizes = [], [], [], [], []
    count = 0
    for region, places in positions_by_key(arrived["region"]):
        points = arrived["point"][places]
        _, firsts, copies = np.unique(row_hashes(points), return_index=True, return_inverse=True)
        leaders, bursts = np.unique(burst_leaders(points[firsts], all_nodes), return_inverse=True)
        firsts, copies = firsts[leaders], bursts[copies]
        points = points[firsts]
        centres = k_means(points, max(1, round(len(points) / cell_rows)), steps=4, seed=seed)
        used, cells = np.unique(DistancesTo(centres).nearest(points), return_inverse=True)
        groups = _pool_groups(points, cells, pool_rows / all_nodes)
        order = np.argsort(groups, kind="stable")
        pool_sizes.append(np.unique(groups, return_counts=True)[1])
        nodes[places] = count + np.argsort(order)[copies]
        count += len(order)
        chosen.append(places[firsts[order]])
        centroids.append(centres[used])
        sizes.append(np.bincount(cells))
        regions.append(np.full(len(used), region))
    kept = np.concatenate(chosen)
    write_node_array(store, inbox.block, arrived["point"][kept])
    found = {"rows": arrived["row"], "nodes": nodes, "first_row": arrived["row"][kept]}
    save_record(members.store, f"nodes/{inbox.block}", found)
    parts = {"centroids": centroids, "sizes": sizes, "regions": regions, "pool_sizes": pool_sizes}
    return {name: np.concatenate(part) for name, part in parts.items()}


def _pool_groups(points: np.ndarray, cells: np.ndarray, share: float) -> np.ndarray:
    """Numbers that ascend with the cells: each cell's first points gather those nearest to them.

    The points are in the order of their hashes, so the first ones are a random few.
    """
    groups = np.empty(len(points), np.int64)
    for cell, at in positions_by_key(cells):
        count = max(1, round(share * len(at)))
        nearest = np.arange(len(at))
        if count < len(at):
            own = points[at]
            nearest[count:] = DistancesTo(own[:count]).nearest(own[count:])
        groups[at] = cell * len(points) + nearest
    return groups


def _near_cells(
    tree: RegionTree, centroids: np.ndarray, region_starts: np.ndarray, count: int, regions: Span
) -> Record:
    count, found, everywhere = min(count, len(centroids)), [], DistancesTo(centroids)
    for region in range(*regions):
        first, last = region_starts[region : region + 2].tolist()
        own = centroids[first:last]
        own = own if len(own) else tree.centres[tree.region == region]
        # Each of its cells against all others would cost the square of the rows.
        likely = _least(everywhere(own.mean(axis=0, keepdims=True))[0], SHORTLIST * count)
        gaps = DistancesTo(centroids[likely])(own).min(axis=0)
        nearest = _least(gaps, count)
        order = np.argsort(gaps[nearest])
        found.append(likely.take(nearest).take(order).astype(np.int32))
    return {"cells": np.stack(found)}


def _least(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, min(count, len(values)) - 1)[:count]
