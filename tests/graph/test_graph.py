import numpy as np
import pytest
import zarr
from scipy import sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from cases import (
    accuracy,
    agreement,
    blobs,
    digits,
    exchange_halos,
    few_labels,
    fit,
    many_digits,
    public_set,
)
from snugfit.embedding.lank import OneBlock
from snugfit.embedding.transfer import Transfer
from snugfit.execution.engine import Engine
from snugfit.execution.rows import RowBlocks
from snugfit.graph.coarse import thinned
from snugfit.graph.neighbours.index import build_index
from snugfit.graph.neighbours.lists import map_neighbour_lists
from snugfit.graph.neighbours.search import Nearest
from snugfit.graph.operator import GraphOperator
from snugfit.solvers.chebyshev import chebyshev_factors, filtered_eigenpairs, smoothing_factors
from snugfit_storage.store import MemoryStore


def graph_fit(values, tmp_path, labels=None, **options):
    out = tmp_path / "run.zarr"
    run = fit(values, labels, out=out, overwrite=True, method="lank", keep_graph=True, **options)
    group = zarr.open_group(out, mode="r")
    parts = tuple(group[f"graph/{name}"][:] for name in ("data", "indices", "indptr"))
    return run, sparse.csr_array(parts, (len(values), len(values))), group["model/reduced"][:]


def normalised(affinity):
    scales = sparse.diags_array(affinity.astype(float).sum(axis=1) ** -0.5)
    return scales @ affinity @ scales


def recall(affinity, points, step):
    rows = np.arange(0, len(points), step)
    exact = NearestNeighbors(n_neighbors=11).fit(points).kneighbors(points[rows])[1][:, 1:]
    return np.mean(affinity[np.repeat(rows, 10), exact.ravel()] > 0)


@pytest.mark.parametrize("seed", range(20))
def test_the_heaps_keep_the_least_of_all_that_is_offered(seed):
    random = np.random.default_rng(seed)
    count, widths = int(random.integers(1, 15)), random.integers(1, 400, 4)
    distances = random.integers(-2, 10 ** random.integers(1, 7), (50, widths.sum())).astype("f4")
    nearest = Nearest(50, count)
    for ids in np.split(np.arange(widths.sum()), np.cumsum(widths)[:-1]):
        for queries in np.array_split(random.permutation(50), 2):
            nearest.offer(queries, distances[np.ix_(queries, ids)], ids)
    nearest.sort()
    np.testing.assert_array_equal(nearest.distances, np.sort(distances)[:, :count])
    np.testing.assert_array_equal(np.take_along_axis(distances, nearest.ids, 1), nearest.distances)
    assert nearest.ids.min() >= 0


def test_small_inputs_get_exact_neighbours(tmp_path):
    values = np.random.default_rng(0).normal(size=(4000, 30))
    _, affinity, _ = graph_fit(values, tmp_path, block_rows=512, iterations=5)
    assert abs(affinity - affinity.T).max() < 1e-7
    assert recall(affinity, values, 5) > 0.998  # all but ties


@pytest.mark.parametrize("source", [lambda: many_digits(40_000), lambda: public_set("mnist")])
def test_larger_inputs_find_nearly_all_neighbours(tmp_path, source):
    _, affinity, points = graph_fit(source()[0], tmp_path, iterations=5)
    assert recall(affinity, points, 50) >= 0.95


@pytest.mark.parametrize(("block_rows", "wave_blocks"), [(8192, 1), (256, 100), (512, 3)])
def test_a_node_gets_the_nearest_of_all_that_it_probes_and_that_probe_it(block_rows, wave_blocks):
    values, engine = np.random.default_rng(0).standard_normal((3000, 8), "f4"), Engine.in_memory()
    blocks, run = RowBlocks(len(values), block_rows), MemoryStore()
    (reduced := blocks.create(run / "rows", np.float32, 8)).write(0, values)
    sizes = {"region_rows": 100, "cell_rows": 20, "pool_rows": 100, "probes": 3}
    index, _ = build_index(engine, reduced, blocks, run, share=1, seed=0, **sizes)
    search = {"neighbors": 10, "probes": 3, "batch_rows": 200, "wave_blocks": wave_blocks}
    found = map_neighbour_lists(engine, index, lambda lists: {"ids": lists.ids}, **search).joined()

    points = np.vstack([index.points(block)[:] for block in range(index.blocks)])
    homes = np.repeat(np.arange(len(index.centroids)), np.diff(index.cell_starts))
    to_cells, nodes = cdist(points, index.centroids), np.arange(len(points))
    to_cells[nodes, homes] = -1
    meets = (to_cells <= np.sort(to_cells)[:, [2]])[:, homes]
    squares = cdist(points, points, "sqeuclidean") * index.stretch(nodes)
    squares[~(meets | meets.T) | np.eye(len(points), dtype=bool)] = np.inf
    assert np.mean(found["ids"] == np.argsort(squares)[:, :10]) > 0.999  # all but near ties


@pytest.mark.parametrize("block_rows", [256, 8192])
def test_eigenvalues_match_scipy_on_the_kept_graph_even_with_copies(tmp_path, block_rows):
    values = many_digits(3000)[0]
    values = np.vstack([values, values[:500], np.repeat(values[7:8], 600, axis=0)])
    run, affinity, _ = graph_fit(values, tmp_path, tol=1e-4, components=30, block_rows=block_rows)
    expected = np.sort(eigsh(normalised(affinity), 30, which="LA", ncv=120)[0])[::-1]
    np.testing.assert_allclose(run.eigenvalues, expected, atol=1e-4)
    solver = run.attributes["solver"]
    assert solver["nodes"] == 3000
    assert max(solver["residuals"]) <= 1e-4
    np.testing.assert_array_equal(run.virtual_samples[3000:3500], run.virtual_samples[:500])


def test_virtual_samples_give_the_kernel_of_the_kept_graph(tmp_path):
    run, affinity, _ = graph_fit(digits()[0][:600], tmp_path, tol=1e-5, components=12)
    values, vectors = (
        part[..., ::-1][..., :12] for part in np.linalg.eigh(normalised(affinity).toarray())
    )
    constant = np.sqrt(affinity.sum(axis=1) / affinity.sum())
    rows = (vectors - np.outer(constant, constant @ vectors)) / (
        1 - values + Transfer("green").green_shift(1 - values)
    )
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    samples = run.virtual_samples[:]
    np.testing.assert_allclose(samples @ samples.T, rows @ rows.T, atol=5e-3)


@pytest.mark.parametrize("ties", [False, True])
def test_blocks_and_threads_change_only_rounding(ties):
    values, truth = many_digits(25_000)
    values = values[:, ::3] // 100 if ties else values
    labels = few_labels(truth, 100)
    one = fit(values, labels, block_rows=32768, threads=1)
    many = fit(values, labels, block_rows=2048, threads=2)
    np.testing.assert_allclose(one.eigenvalues, many.eigenvalues, atol=2e-5)
    assert agreement(one, many) >= 0.999


@pytest.mark.parametrize("shared", [False, True])
def test_exchanging_halos_agrees_with_holding_whole_columns(monkeypatch, shared):
    values = many_digits(6000)[0]
    monkeypatch.setattr("snugfit.planning.planner.SMALL_GRAPH", 0 if shared else 10**5)
    held = fit(values, method="lank", block_rows=1024, tol=1e-3)
    assert held.attributes["plan"]["execution"]["shares_slab"] == shared
    exchange_halos(monkeypatch)
    exchanged = fit(values, method="lank", block_rows=1024, tol=1e-3)
    assert held.attributes["plan"]["execution"]["held_columns"] > 0
    assert exchanged.attributes["plan"]["execution"]["held_columns"] == 0
    np.testing.assert_allclose(held.eigenvalues, exchanged.eigenvalues, atol=1e-7)
    np.testing.assert_allclose(held.virtual_samples[:], exchanged.virtual_samples[:], atol=1e-3)


@pytest.mark.parametrize("block_rows", [256, 4096])
def test_the_kept_graph_has_the_documented_weights(tmp_path, block_rows):
    values = np.random.default_rng(0).normal(size=(1500, 12))
    _, affinity, points = graph_fit(values, tmp_path, block_rows=block_rows, iterations=5)
    found = NearestNeighbors(n_neighbors=10).fit(points).kneighbors_graph(mode="distance")
    squares = found.toarray() ** 2
    ratios = squares / squares.max(axis=1, keepdims=True)
    chosen = np.where(squares > 0, np.exp(-4 * np.maximum(ratios, 0.5)), 0)
    expected = (chosen + chosen.T) / 2 * np.where(chosen * chosen.T > 0, 1, 0.3)
    differs = ~np.isclose(affinity.toarray(), expected, rtol=0.01)
    assert differs.sum() < 0.005 * affinity.nnz  # near ties for the last place


def test_each_component_has_an_eigenvalue_of_one():
    values, truth = blobs([900, 700, 500, 300, 300])
    run = fit(values, few_labels(truth, 5), method="lank", tol=1e-4)
    assert np.count_nonzero(run.eigenvalues > 1 - 1e-5) == 5
    assert accuracy(run, truth) == 1


@pytest.mark.parametrize("size", [6, 14])
def test_tiny_components_do_not_use_up_the_eigenvectors(size):
    values, truth = digits()
    random = np.random.default_rng(0)
    crowds = np.repeat(values[:150] + random.normal(0, 3, (150, 64)), size, axis=0)
    crowded = np.vstack([values, crowds + random.normal(0, 0.05, crowds.shape)])
    labels = np.concatenate([few_labels(truth, 60), np.full(len(crowds), -1)])
    run = fit(crowded, labels, method="lank")
    assert np.mean(run.prediction[: len(truth)] == truth) > 0.92


def test_the_solver_finds_a_repeated_spectrum_and_reports_true_residuals():
    size = 600
    ring = sparse.csr_array((np.ones(size), (np.arange(size), (np.arange(size) + 1) % size)))
    operator = GraphOperator.of_matrix(sparse.csr_array(ring + ring.T))
    start = OneBlock(np.random.default_rng(0).standard_normal((size, 20), np.float32))
    pairs = filtered_eigenpairs(operator, start, count=9, cut=0.9, tolerance=1e-4, most_passes=2000)
    expected = np.cos(2 * np.pi * np.array([0, 1, 1, 2, 2, 3, 3, 4, 4]) / size)
    np.testing.assert_allclose(pairs.values, expected, atol=1e-5)
    vectors = pairs.vectors.read(0) * np.sqrt(2)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(9), atol=1e-4)
    residuals = np.linalg.norm((ring + ring.T) @ vectors / 2 - vectors * pairs.values, axis=0)
    np.testing.assert_allclose(pairs.residuals, residuals, atol=1e-5)


def test_the_cap_on_passes_holds_and_the_shortfall_is_reported():
    run = fit(many_digits(3000)[0], method="lank", tol=1e-7, iterations=20)
    assert run.attributes["solver"]["passes"] <= 20
    assert "short of the tolerance" in repr(run)


def test_the_filter_keeps_one_and_damps_all_below_the_cut():
    points = np.append(np.linspace(-1, 0.8, 500), 1)
    gains = np.prod([scale * (points - root) for root, scale in chebyshev_factors(0.8, 40)], axis=0)
    assert gains[-1] == pytest.approx(1)
    assert np.abs(gains[:-1]).max() < 0.01


@pytest.mark.parametrize("cut", [0.3, 0.8, 0.93, 1.0])
def test_smoothing_keeps_all_above_the_cut_and_damps_the_roughest_most(cut):
    factors, points = smoothing_factors(cut, 9), np.linspace(-1, 1, 2001)
    gains = np.prod([scale * (points - root) for root, scale in factors], axis=0)
    top = max(root for root, _ in factors)
    assert top <= cut + 1e-9 and gains[-1] == pytest.approx(1)
    assert np.all(np.diff(gains[points > top]) > 0)
    assert np.abs(gains[points <= top]).max() < 0.2
    assert np.abs(gains[points <= (top - 1) / 2]).max() < 0.08


def test_thinning_bounds_the_rows_and_keeps_heavy_edges_and_the_weight_of_cuts():
    weights = np.random.default_rng(0).random((400, 400)) + 100 * np.eye(400)
    weights[0, 30:] = 0
    found = thinned(sparse.csr_array(weights), 40)
    thin = sparse.coo_array((found["weights"], (found["rows"], found["columns"]))).toarray()
    assert np.count_nonzero(thin, axis=1).max() == 40
    np.testing.assert_allclose(thin[0], weights[0], rtol=1e-6)
    np.testing.assert_allclose(thin.diagonal(), weights.diagonal(), rtol=1e-6)
    assert thin[:200, 200:].sum() == pytest.approx(weights[:200, 200:].sum(), rel=0.05)


def test_diffuse_data_takes_few_passes():
    values = np.random.default_rng(0).random((60_000, 48))
    assert fit(values, method="lank").attributes["solver"]["passes"] <= 22  # two short cycles
