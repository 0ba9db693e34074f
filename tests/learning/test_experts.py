"""Each expert against a dense oracle, or against the library that it stands in for."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import snugfit
from cases import accuracy, blobs, digits, documents, few_labels, fit
from snugfit.learning import blend, training
from snugfit.learning.calibration import fit_calibration, softmax
from snugfit.learning.classifier import scorer_of, scorer_record
from snugfit.learning.experts import diffusion, kernel, logistic, spectral, trees


def problem_of(values, labels, **options):
    caught, choose = [], training.chosen_experts
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "chosen_experts", lambda *a: caught.append(a[1]) or choose(*a))
        fit(values, labels, **options)
    return caught[0]


@pytest.fixture(scope="module")
def images():
    return problem_of(digits()[0][:600], few_labels(digits()[1][:600], 80))


@pytest.fixture(scope="module")
def table():
    values, truth = blobs([200, 150, 100], dimensions=5, spread=1)
    return problem_of(values, few_labels(truth, 120))


def test_leave_one_out_scores_equal_refitting_without_the_row(images, monkeypatch):
    monkeypatch.setattr(spectral, "PENALTIES", [0.5])
    features, weights = images.rows.samples.astype(float), images.weights(images.codes)
    targets = np.eye(10)[images.codes] - images.shares
    for row, found in zip(images.held, spectral.train(images, 1)[1], strict=True):
        weighted = features.T * weights * (np.arange(len(features)) != row)
        slopes = np.linalg.solve(weighted @ features + 0.5 * np.eye(64), weighted @ targets)
        np.testing.assert_allclose(found, images.shares + features[row] @ slopes, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["logistic", "diffusion", "kernel", "mixture", "forest", "boosting"]
)
def test_held_out_scores_do_not_see_their_own_labels(table, name):
    """Random labels can only be guessed at chance, however well a model remembers."""
    codes = np.random.default_rng(0).permutation(table.all_codes)
    shuffled = replace(table, all_codes=codes)
    guesses = training.EXPERTS[name].train(shuffled).held_out.argmax(axis=1)
    assert np.mean(guesses == shuffled.codes[table.held]) < 0.55
    guesses = training.EXPERTS[name].train(table).held_out.argmax(axis=1)
    assert np.mean(guesses == table.codes[table.held]) > 0.7


def test_logistic_regression_agrees_with_scikit_learn(images, monkeypatch):
    monkeypatch.setattr(logistic, "PENALTIES", [0.1])
    monkeypatch.setattr(logistic, "PROGRESS", 1e-6)
    oracle = LogisticRegression(alpha=0.1, tol=1e-8, max_iter=1000)
    oracle.fit(images.rows.points, images.codes, images.weights(images.codes))
    found = softmax(logistic.train(images).scorer.logits(images.random))
    np.testing.assert_allclose(found, oracle.predict_proba(images.random.points), atol=0.01)


def test_the_walk_solves_its_linear_system(images):
    walk, affinity = diffusion.Walk(images.pool, 0.2), images.pool.affinity().toarray()
    sources = walk.sources(images.all_nodes, images.all_codes, np.ones(80, "f4"), 10)
    exact = np.linalg.solve(np.diag(affinity.sum(axis=1)) - 0.8 * affinity, sources)
    np.testing.assert_allclose(walk.mass(sources), exact, atol=1e-3 * exact.max())


def test_keeping_a_few_classes_for_each_node_keeps_the_predictions(images, monkeypatch):
    every = diffusion.train(images).scorer.logits(images.random)
    monkeypatch.setattr(diffusion, "SLAB", 4)
    monkeypatch.setattr(diffusion, "KEPT", 4)
    few = diffusion.train(images).scorer.logits(images.random)
    assert np.mean(few.argmax(axis=1) == every.argmax(axis=1)) > 0.99


def test_fewer_anchors_approximate_the_exact_kernel_machine(images):
    exact = kernel.train(images).scorer.logits(images.random)
    fewer = replace(images, capacity=images.capacity._replace(anchors=60))
    found = kernel.train(fewer).scorer
    assert len(found.anchors) == 60
    assert np.abs(found.logits(images.random) - exact).mean() < 0.03


def test_stored_trees_give_what_walking_their_arrays_gives(table):
    forest = scorer_of(scorer_record(trees.train_forest(table).scorer))
    values = sparse.csr_array((forest.values, forest.value_codes, forest.value_starts)).toarray()
    for row, found in zip(table.random.columns, forest.logits(table.random[:5]), strict=False):
        votes = 0
        for start in forest.starts[:-1]:
            node = start
            while forest.left[node] >= 0:
                goes_left = row[forest.columns[forest.features[node]]] <= forest.thresholds[node]
                node = start + (forest.left if goes_left else forest.right)[node]
            votes += values[node]
        np.testing.assert_allclose(np.exp(found), votes, atol=1e-5)
        assert votes.sum() == pytest.approx(1)
    with pytest.raises(snugfit.DamagedError):
        replace(forest, right=forest.right * 1000).logits(table.random)


def test_the_blend_finds_the_expert_that_knows():
    random = np.random.default_rng(0)
    truth, even = random.integers(3, size=600), np.full(3, 1 / 3)

    def shown(skill):
        logits = skill * np.eye(3)[truth] + random.normal(size=(600, 3))
        return blend.Showing(blend.evidence(logits, 1, blend.FLOOR), np.zeros(3), 0.5, 0.0)

    experts = {"graph": shown(0), "logistic": shown(2), "kernel": shown(2)}
    weights, *_ = blend.blend_weights(experts, truth, np.bincount(truth), even, blend.OF_TABLES, 1)
    assert weights.get("graph", 0) < 0.1 * min(weights["logistic"], weights["kernel"])


@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_calibration_recovers_the_temperature(factor):
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, (4000, 4))
    truth = (factor * logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_calibration(logits, truth).factor == pytest.approx(factor, rel=0.15)


def test_a_rule_in_a_few_of_many_columns_is_found():
    values = np.random.default_rng(0).lognormal(size=(3000, 30)) * np.geomspace(1, 1e4, 30)
    truth = ((values[:, 0] > 1) ^ (values[:, 1] > values[:, 1].mean())).astype(int)
    run = fit(values, few_labels(truth, 600))
    assert accuracy(run, truth) > 0.93
    assert {"forest", "boosting"} & set(run.attributes["summary"]["experts"])


def test_many_labels_use_the_columns_that_the_projection_drops():
    random = np.random.default_rng(0)
    values = random.normal(size=(4000, 300)) * np.repeat([1, 0.5], 150)
    truth = (values[:, 150:].sum(axis=1) > 0).astype(int)
    assert fit(values, few_labels(truth, 3000)).evaluate(truth)["accuracy"] > 0.88


def test_sparse_rows_whose_telling_words_never_meet():
    matrix, _ = documents(3000, columns=5000, words=20)
    truth = np.arange(3000) % 2
    words = 5000 + 2 * np.random.default_rng(1).integers(150, size=3000) + truth
    matrix.resize(3000, 5300)
    matrix += sparse.csr_array((np.full(3000, 2.0), (np.arange(3000), words)), matrix.shape)
    assert fit(matrix, few_labels(truth, 2000)).evaluate(truth)["accuracy"] > 0.9


def test_labels_from_one_batch_of_cells_serve_the_others():
    random = np.random.default_rng(0)
    types, batches = random.integers(4, size=900), random.integers(3, size=900)
    markers = (random.random((4, 800)) < 0.08) * random.normal(0, 1.5, (4, 800))
    rates = np.exp(
        random.normal(-0.5, 1.5, 800) + markers[types] + random.normal(0, 0.7, (3, 800))[batches]
    )
    counts = random.poisson(rates)
    cells = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    run = fit(cells, np.where(batches == 0, types, -1))
    assert "kind: cells" in run.attributes["preparation"]
    assert accuracy(run, types) > 0.97
    assert run.attributes["summary"]["accuracy"] is None
