"""The affinity K as a CSR matrix over input rows, for --keep-graph.

A node's edges belong to its first row. Each further copy hangs on that row by an edge too light
to move an eigenvalue, so that no row has degree zero.
"""

import functools

import numpy as np
from scipy import sparse

from snugfit.execution.engine import Engine, Span, spans
from snugfit.execution.exchange import Exchange, Inbox
from snugfit.execution.rows import RowBlocks
from snugfit.graph.edges import Edges
from snugfit.graph.neighbours.index import Membership, NodeIndex
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record, load_record, save_record
from snugfit_storage.store.rowarray import RowArray, write_group

ENTRY = np.dtype([("row", np.int64), ("column", np.int64), ("weight", np.float32)])
COPY_WEIGHT = 1e-12
STANDS_FOR = 0.0  # the weight that marks an entry as "this row is the node first seen in that row"
ENTRY_CHUNK = 2**17


def export_graph(
    engine: Engine,
    index: NodeIndex,
    members: Membership,
    edges: Edges,
    blocks: RowBlocks,
    target: Store,
) -> None:
    # Each hop renames one end of every edge from node to row, in the block that knows it.
    half = Exchange(engine.scratch / "half-named", ENTRY, index.blocks)
    task = functools.partial(_name_sources, index.block_nodes, members, edges, half)
    sent = engine.map("sources", task, range(index.blocks)).stacked("sent")
    named = Exchange(engine.scratch / "named", ENTRY, len(blocks))
    second = functools.partial(_name_targets, members, blocks, named)
    sent = engine.map("targets", second, half.inboxes(engine, sent)).stacked("sent")
    engine.discard(half.store)
    both = Exchange(engine.scratch / "both-ways", ENTRY, len(blocks))
    third = functools.partial(_mirror, members, blocks, both)
    sent = engine.map("mirror", third, named.inboxes(engine, sent)).stacked("sent")
    engine.discard(named.store)

    parts = engine.scratch / "parts"
    assemble = functools.partial(_assemble, blocks, parts)
    starts = np.cumsum(
        [0, *engine.map("assemble", assemble, both.inboxes(engine, sent)).stacked("entries")]
    )
    engine.discard(both.store)
    write_group(target)
    chunk = min(ENTRY_CHUNK, int(starts[-1]))
    row_starts = np.array([0, *(stop for _, stop in blocks.spans[:-1]), blocks.rows + 1])
    for name, dtype, bounds in (
        ("indptr", np.int64, row_starts),
        ("indices", np.int64, starts),
        ("data", np.float32, starts),
    ):
        size = int(bounds[-1])
        array = RowArray.create(target / name, [size], dtype, min(chunk, size), [name])
        write = functools.partial(_write_entries, parts, name, bounds, starts, array)
        engine.map(f"write-{name}", write, spans(len(array), 2 * array.chunk_rows))
    engine.discard(parts)


def export_bytes(block_rows: int, neighbors: int) -> int:
    return block_rows * (neighbors + 1) * 180 + 6 * 8 * ENTRY_CHUNK


def _name_sources(
    block_nodes: np.ndarray, members: Membership, edges: Edges, exchange: Exchange, block: int
) -> Record:
    own, first_row = edges.of_block(block), members.of_node_block(block).first_row
    receivers = np.searchsorted(block_nodes, own.targets, "right") - 1
    ends = {"row": first_row[own.sources], "column": own.targets - block_nodes[receivers]}
    return exchange.scatter(block, receivers, weight=own.weights, **ends)


def _name_targets(
    members: Membership, blocks: RowBlocks, exchange: Exchange, inbox: Inbox
) -> Record:
    entries, arrived = inbox.read(), members.of_node_block(inbox.block)
    rows = np.concatenate([entries["row"], arrived.rows])
    columns = arrived.first_row[np.concatenate([entries["column"], arrived.nodes])]
    weights = np.concatenate([entries["weight"], np.full(len(arrived.rows), STANDS_FOR)])
    homes = rows // blocks.block_rows
    return exchange.scatter(inbox.block, homes, row=rows, column=columns, weight=weights)


def _mirror(members: Membership, blocks: RowBlocks, exchange: Exchange, inbox: Inbox) -> Record:
    entries, sent = inbox.read(), members.of_row_block(inbox.block)
    marks, edges = entries[entries["weight"] == STANDS_FOR], entries[entries["weight"] > 0]
    marks = marks[np.argsort(marks["row"])]
    firsts = marks["column"][np.searchsorted(marks["row"], sent.rows)][sent.stand_in]
    copies = np.flatnonzero(firsts != sent.indexed)
    rows = np.concatenate([edges["row"], sent.indexed[copies]])
    columns = np.concatenate([edges["column"], firsts[copies]])
    weights = np.tile(np.concatenate([edges["weight"], np.full(len(copies), COPY_WEIGHT, "f4")]), 2)
    rows, columns = np.concatenate([rows, columns]), np.concatenate([columns, rows])
    homes = rows // blocks.block_rows
    return exchange.scatter(inbox.block, homes, row=rows, column=columns, weight=weights)


def _assemble(blocks: RowBlocks, parts: Store, inbox: Inbox) -> Record:
    entries, (start, stop) = inbox.read(), blocks.span(inbox.block)
    places = entries["row"] - start, entries["column"]
    matrix = sparse.csr_array((entries["weight"], places), (stop - start, blocks.rows))
    for name in ("indptr", "indices", "data"):
        save_record(parts, f"{inbox.block}.{name}", {"values": getattr(matrix, name)})
    return {"entries": matrix.nnz}


def _write_entries(
    parts: Store, name: str, bounds: np.ndarray, starts: np.ndarray, array: RowArray, span: Span
) -> None:
    """`bounds` are the places in the array at which the blocks' parts begin."""
    pieces = []
    for block in np.flatnonzero((bounds[:-1] < span[1]) & (bounds[1:] > span[0])):
        values = load_record(parts, f"{block}.{name}")["values"][
            : bounds[block + 1] - bounds[block]
        ]
        piece = values[max(0, span[0] - bounds[block]) : span[1] - bounds[block]].astype(
            array.dtype
        )
        pieces.append(piece + starts[block] if name == "indptr" else piece)
    array.write(span[0], np.concatenate(pieces))
