"""From nearest neighbours to the symmetric affinity K, block by block."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from snugfit.execution.engine import Engine
from snugfit.execution.exchange import Exchange
from snugfit.graph.coarse import edges_per_patch
from snugfit.graph.edges import Edges, edge_type
from snugfit.graph.neighbours.index import NodeIndex
from snugfit.graph.neighbours.lists import map_neighbour_lists
from snugfit.graph.operator import GraphOperator
from snugfit.graph.symmetrising import symmetrise
from snugfit.graph.weights import link


@dataclass(frozen=True)
class Graph:
    operator: GraphOperator
    edges: Edges
    coarse: sparse.csr_array  # K summed over patches of close nodes, and thinned

    def on(self, engine: Engine, held_columns: int, holds_matrix: bool, shares_slab: bool) -> Graph:
        operator = replace(
            self.operator,
            engine=engine,
            held_columns=held_columns,
            holds_matrix=holds_matrix,
            shares_slab=shares_slab,
        )
        return replace(self, operator=operator)


def build_graph(
    engine: Engine,
    index: NodeIndex,
    *,
    neighbors: int,
    probes: int,
    patches: int,
    block_rows: int,
    search_blocks: int,
    seed: int,
) -> Graph:
    region_nodes = np.diff(index.cell_starts[index.region_starts])
    region_patches = np.minimum(region_nodes, -(-region_nodes * patches // index.nodes))
    patch_starts = np.cumsum([0, *region_patches])
    edges = Edges(engine.scratch / "edges")
    reverse = Exchange(engine.scratch / "reverse-edges", edge_type(index.id_type), index.blocks)
    task = functools.partial(link, index, patch_starts, edges, reverse, seed)
    linked = map_neighbour_lists(
        engine,
        index,
        task,
        neighbors=neighbors,
        probes=probes,
        batch_rows=block_rows,
        wave_blocks=search_blocks,
    )

    matrix, size = engine.scratch / "matrix", int(patch_starts[-1])
    join = functools.partial(
        symmetrise,
        index.block_nodes,
        edges,
        matrix,
        size,
        edges_per_patch(patches),
        block_rows,
        2 * block_rows * (neighbors + 1),
    )
    joined = engine.map("symmetrise", join, reverse.inboxes(engine, linked.stacked("sent")))
    engine.discard(reverse.store)

    halos, parts = [], []
    for result in joined:
        halos.append(result["needs"].copy())
        parts.append({name: result[name].copy() for name in ("weights", "rows", "columns")})
    weights, rows, columns = (
        np.concatenate([p.pop(name) for p in parts]) for name in list(parts[0])
    )
    coarse = sparse.csr_array((weights, (rows, columns)), (size, size))
    return Graph(GraphOperator(engine, matrix, np.array(halos).T), edges, coarse + coarse.T)
