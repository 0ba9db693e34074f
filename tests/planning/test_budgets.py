"""Memory is measured as the real peak of a fresh process."""

import json
import re
import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest
import zarr
from scipy import sparse

import snugfit
from cases import (
    HIGH_WATER,
    SCALABLE,
    accuracy,
    attributes,
    command,
    documents,
    few_labels,
    fit,
    linux_only,
    many_digits,
    peak_of,
    saved,
)  # fmt: skip
from snugfit.options import ModelOptions
from snugfit.planning import rates
from snugfit.planning.planner import Limits, plan_fit
from snugfit.planning.plans import Workload
from snugfit.planning.resources import Resources
from snugfit.solvers.chebyshev import ONE_CYCLE
from snugfit_storage.store import LocalStore

MB = 10**6


def smallest_memory(*arguments):
    refused = command(*arguments, "--memory", "20MB")
    assert refused.returncode == 2
    return int(re.search(r"smallest that works is --memory (\d+)MB", refused.stderr)[1])


def assert_stages_keep_their_projections(run):
    stored = attributes(run)
    for name, measured in stored["cost"]["stages"].items():
        if name != "copy":  # it comes before the plan, and takes the room that there is
            assert measured["memory"] <= stored["plan"]["stages"][name]["memory"], name
            assert measured["disk"] <= stored["plan"]["stages"][name]["disk"], name


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """220 MB of input."""
    values, truth = many_digits(70_000, side=28)
    return saved(
        tmp_path_factory.mktemp("large"), values.astype(np.float32), few_labels(truth, 100)
    )


@linux_only
@pytest.mark.parametrize("method", SCALABLE)
def test_an_input_larger_than_the_budget(large, tmp_path, method):
    steps = ["--iterations", 5] * (method == "sock")
    run = tmp_path / "run.zarr"
    assert (
        peak_of("fit", *large, "--out", run, "--method", method, "--memory", "200MB", *steps)
        <= 200 * MB
    )
    assert_stages_keep_their_projections(run)
    assert accuracy(snugfit.open_run(run), many_digits(70_000, side=28)[1]) > 0.8


@linux_only
@pytest.mark.parametrize(
    "options",
    [
        ["--keep-graph", "--tol", "3e-3"],
        ["--method", "nysck", "--landmarks", "1500", "--reduce", "200"],
        ["--method", "sock", "--iterations", "3", "--components", "200"],
    ],
)
def test_each_stage_keeps_its_formula_where_blocks_are_most_of_the_memory(large, tmp_path, options):
    peak = peak_of("fit", *large, "--out", tmp_path / "run.zarr", "--block-rows", 36864, *options)
    assert_stages_keep_their_projections(tmp_path / "run.zarr")
    plan = attributes(tmp_path / "run.zarr")["plan"]
    reserved = plan["budget"]["reserved"]
    assert (plan["memory"] - reserved) / 4 < peak - reserved < plan["memory"] - reserved


@linux_only
def test_tasks_that_hold_columns_of_a_long_graph_keep_their_formula(tmp_path):
    values = np.random.default_rng(0).standard_normal((300_000, 6), np.float32)
    np.save(tmp_path / "X.npy", values)
    options = "--method", "lank", "--tol", 1e-4, "--iterations", 24, "--memory", "1GB"
    peak = peak_of("fit", tmp_path / "X.npy", "--out", tmp_path / "run.zarr", *options)
    plan = attributes(tmp_path / "run.zarr")["plan"]
    assert plan["execution"]["held_columns"] > 0
    assert peak <= plan["memory"]
    assert_stages_keep_their_projections(tmp_path / "run.zarr")


def noise():
    """Hubs, halos that reach every block, and patches that all touch."""
    values = np.random.default_rng(0).standard_normal((150_000, 64), np.float32)
    return values, few_labels((values[:, 0] > 0).astype(int), 50), []


def hubs():
    random = np.random.default_rng(0)
    values = random.standard_normal((25_000, 64)) * random.lognormal(size=(25_000, 1))
    return values, few_labels(np.arange(25_000) % 2, 20), ["--neighbors", 80, "--components", 8]


def uneven_text():
    short, truth = documents(15_000, words=10)
    matrix = sparse.vstack([short, documents(700, words=8000)[0]], format="csr")
    return matrix, np.pad(few_labels(truth, 50), (0, 700), constant_values=-1), []


def copies():
    values, truth = many_digits(5000)
    return (
        np.vstack([values, np.zeros((400_000, 144), np.uint8)]),
        np.pad(few_labels(truth, 50), (0, 400_000), constant_values=-1),
        [],
    )


def text():
    matrix, truth = documents(20_000, columns=60_000)
    return matrix, few_labels(truth, 50), []


def wide():
    values = np.random.default_rng(0).standard_normal((600, 30_000), np.float32)
    return values, few_labels(np.arange(600) % 2, 20), []


def many_labels():
    values, truth = many_digits(40_000)
    return values, truth * 20 + np.arange(len(truth)) % 20, []


def exact():
    values, truth = many_digits(3000)
    return values, few_labels(truth, 100), ["--method", "exact"]


def svm():
    values, truth = many_digits(3000)
    return values, few_labels(truth, 1000), ["--classifier", "svm"]


@linux_only
@pytest.mark.parametrize(
    "case", [noise, hubs, copies, text, uneven_text, wide, many_labels, exact, svm]
)
def test_the_smallest_budget_that_is_named_works_and_is_kept(tmp_path, case):
    values, labels, options = case()
    arguments = ["fit", *saved(tmp_path, values, labels), "--out", tmp_path / "run.zarr", *options]
    smallest = smallest_memory(*arguments)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["X", "labels"]
    assert peak_of(*arguments, "--memory", f"{smallest}MB") <= smallest * MB
    assert_stages_keep_their_projections(tmp_path / "run.zarr")


def test_a_plan_counts_the_labels_of_an_input_that_must_be_copied(tmp_path):
    matrix, _ = documents(2000)
    sparse.save_npz(tmp_path / "X.npz", matrix)
    plan = snugfit.plan(tmp_path / "X.npz", np.arange(2000) % 500)
    assert plan.execution.copy_input
    assert (plan.data["labels"], plan.data["classes"]) == (2000, 500)


@linux_only
def test_a_budget_that_buys_more_landmarks_for_many_labels_is_kept(tmp_path):
    files, run = saved(tmp_path, *many_digits(60_000)), tmp_path / "run.zarr"
    assert peak_of("fit", *files, "--out", run, "--memory", "280MB") <= 280 * MB
    assert_stages_keep_their_projections(run)


@linux_only
@pytest.mark.parametrize("chunks", [(70_000, 784), (70_000, 16)])
def test_input_chunks_that_are_too_large_for_the_budget(large, tmp_path, chunks):
    zarr.create_array(tmp_path / "X.zarr", data=np.load(large[0]), chunks=chunks)
    options = ["--out", tmp_path / "run.zarr", "--method", "lank", "--memory", "220MB"]
    assert peak_of("fit", tmp_path / "X.zarr", *large[1:], *options) <= 220 * MB


@linux_only
def test_the_commands_on_a_run_keep_their_smallest_budgets(large, tmp_path):
    run = tmp_path / "run.zarr"
    np.save(truth := tmp_path / "truth.npy", many_digits(70_000, side=28)[1])
    np.save(sample := tmp_path / "sample.npy", few_labels(np.load(truth), 1000, seed=1))
    fit(large[0], large[2], out=run)
    for arguments in (
        ["predict", run, large[0], "--out", tmp_path / "new.zarr"],
        ["evaluate", run, "--labels", truth],
        ["suggest", run],
        ["suggest", run, "--hunt", 3],
        ["audit", run, "--labels", sample, "--precision", 0.8],
        ["export", run, tmp_path / "certified.parquet", "--precision", 0.8],
        ["explain", run, 5],
        *(["export", run, tmp_path / f"out.{ending}"] for ending in ("csv", "parquet", "h5")),
        ["classify", run, "--labels", truth],
    ):
        smallest = smallest_memory(*arguments)
        assert smallest <= 200
        assert peak_of(*arguments, "--memory", f"{smallest}MB") <= smallest * MB, arguments[0]


@linux_only
def test_explaining_a_blend_with_trees_keeps_its_smallest_budget(tmp_path):
    values = np.random.default_rng(0).normal(size=(2000, 8)) * np.geomspace(1, 1e4, 8)
    labels = few_labels((values[:, 0] > 0) ^ (values[:, 7] > 0), 300)
    run = fit(values, labels, out=tmp_path / "run.zarr")
    assert {"forest", "boosting"} & set(run.explain(5)["models"])
    smallest = smallest_memory("explain", tmp_path / "run.zarr", 5)
    assert (
        peak_of("explain", tmp_path / "run.zarr", 5, "--memory", f"{smallest}MB") <= smallest * MB
    )


@linux_only
def test_a_sheet_that_labels_every_row_is_read_within_the_budget(tmp_path):
    truth = np.arange(400_000) % 2
    values = np.random.default_rng(0).normal(size=(len(truth), 2)) + truth[:, None]
    fit(values, few_labels(truth, 20), method="nysck", landmarks=8, out=tmp_path / "run.zarr")
    lines = (f"{row},{label}\n" for row, label in enumerate(truth.tolist()))
    (sheet := tmp_path / "truth.csv").write_text("row,label\n" + "".join(lines))
    arguments = "evaluate", tmp_path / "run.zarr", "--labels", sheet, "--memory", "180MB"
    assert peak_of(*arguments) <= 180 * MB


@linux_only
@pytest.mark.parametrize("threads", [2, 8])
def test_from_python_the_budget_covers_what_the_call_adds(large, threads):
    script = f"""{HIGH_WATER}
import sys, numpy, snugfit
values, labels = numpy.load(sys.argv[1]), numpy.load(sys.argv[2])
before = high_water()
snugfit.fit(values, labels, memory="170MB", threads={threads}, quiet=True)
print(high_water() - before)
"""
    added = subprocess.check_output([sys.executable, "-c", script, large[0], large[2]], timeout=240)
    assert int(added) <= 170 * MB


@pytest.mark.parametrize("method", SCALABLE)
@pytest.mark.parametrize("room", [1, 1.7])
def test_a_disk_budget_is_never_exceeded_and_every_row_gets_its_result(tmp_path, method, room):
    values, truth = many_digits(40_000)
    options = {"method": method, "out": tmp_path / "run.zarr", "iterations": 20}
    with pytest.raises(snugfit.BudgetError) as refusal:
        fit(values, few_labels(truth, 100), disk="1MB", **options)
    budget = room * MB * int(re.search(r"--disk (\d+)MB", str(refusal.value))[1])
    sizes, ended = [0], threading.Event()

    def watch():
        while not ended.wait(0.005):
            with suppress(OSError):  # a file went while it was being counted
                sizes.append(LocalStore(tmp_path).size())

    (watcher := threading.Thread(target=watch)).start()
    try:
        run = fit(values, few_labels(truth, 100), disk=budget, **options)
    finally:
        ended.set()
        watcher.join(60)
    assert 0 < max(sizes) <= budget
    assert accuracy(run, truth) > 0.75


def planned(method, memory=10**9, rows=10**6, **limits):
    work = Workload(rows, 784, 50, 100, 10, stored_values=784, read_bytes=lambda count: 784 * count)
    return plan_fit(
        work, ModelOptions(method=method), Resources(memory, 120 * MB, 2, 1.15), Limits(**limits)
    )


@pytest.mark.parametrize("method", SCALABLE)
def test_a_tighter_budget_never_buys_a_larger_model(method, monkeypatch):
    monkeypatch.setattr(rates, "slowness", lambda: 1.0)

    def size(plan):
        return plan.model.columns, plan.model.graph_rows + plan.model.kernel_rows

    by_memory = [planned(method, memory * MB) for memory in (230, 300, 1000, 4000)]
    assert [size(plan) for plan in by_memory] == sorted(map(size, by_memory))
    assert by_memory[1].model == by_memory[-1].model
    whole = by_memory[-1]
    by_time = [planned(method, seconds=share * whole.seconds) for share in (0.6, 0.9, 2)]
    tight = 0.2 if whole.model.graph_rows else 0.5  # a graph first narrows its exchanges
    by_disk = [planned(method, disk=share * whole.disk) for share in (tight, 0.7, 2)]
    for plans in (by_time, by_disk):
        assert size(plans[0]) <= size(plans[1]) <= size(plans[2]) == size(whole)
        assert size(plans[0]) < size(whole)


def test_a_short_disk_costs_restarts_before_it_costs_rows():
    assert planned("lank", rows=10**7).model.iterations > ONE_CYCLE
    model = planned("lank", rows=10**7, disk=24e9).model
    assert (model.graph_rows, model.iterations) == (10**7, ONE_CYCLE)
    assert planned("auto", rows=10**7, disk=14e9).model.graph_rows <= 10**6


def test_a_billion_rows_are_planned_in_a_few_gigabytes():
    assert planned("auto", 8 * 10**9, rows=10**9).model.graph_rows == 10**9


def test_plan_prints_json_and_writes_nothing(large, tmp_path):
    plan = json.loads(command("plan", *large, "--json", "--memory", "300MB", cwd=tmp_path).stdout)
    assert plan["memory"] <= plan["budget"]["memory"] == 300 * MB
    assert (plan["model"]["neighbors"], plan["data"]["labels"]) == (10, 100)
    assert not list(tmp_path.iterdir())


def test_plan_looks_at_the_sample_and_so_foresees_the_fit():
    values = many_digits(3000)[0]
    planned, fitted = snugfit.plan(values).to_dict(), fit(values).attributes["plan"]
    assert planned["data"]["dimensions"] == fitted["data"]["dimensions"] < 128
    assert planned["model"] == fitted["model"]


def test_help_imports_no_numerical_library():
    script = "import sys, snugfit.cli; print({'numpy', 'scipy', 'dask', 'zarr'} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).strip()
        == "set()"
    )


@linux_only
def test_ingest_refuses_too_small_a_budget_before_it_writes_and_keeps_the_one_it_names(tmp_path):
    np.savetxt(tmp_path / "x.csv", many_digits(3000)[0], delimiter=",", fmt="%d")
    arguments = "ingest", tmp_path / "x.csv", tmp_path / "x.zarr"
    budget = smallest_memory(*arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["x.csv"]
    assert peak_of(*arguments, "--memory", f"{budget}MB") <= budget * MB


def test_spare_time_buys_recall_and_convergence(monkeypatch):
    monkeypatch.setattr(rates, "slowness", lambda: 1.0)
    default = planned("auto")
    plans = [planned("auto", seconds=times * default.seconds) for times in (1.2, 2, 6, 50)]
    assert not default.bought and plans[0].model == default.model
    probes = [plan.model.probes for plan in plans]
    assert probes[0] < probes[1] <= probes[2] <= probes[3]
    assert plans[2].model.is_relative and "converged eigenvectors" in repr(plans[2])
    assert plans[2].seconds < 6 * default.seconds


@pytest.mark.parametrize("method", ["sock", "nysck"])
def test_the_kernel_methods_can_be_told_to_use_every_row(method):
    values = np.zeros((200_000, 4), np.float32)
    assert snugfit.plan(values, method=method).model.kernel_rows < len(values)
    assert snugfit.plan(values, method=method, every_row=True).model.kernel_rows == len(values)


def test_a_short_disk_gives_up_the_wide_rows_and_says_so():
    work = Workload(
        10**6, 768, 128, 1000, 100, wide_bytes=768, read_bytes=lambda count: 768 * count
    )
    options, resources = ModelOptions(), Resources(10**9, 120 * MB, 2, 1.15)
    plans = [
        plan_fit(work, options, resources, Limits(disk)) for disk in np.arange(3, 9, 0.5) * 1e9
    ]
    assert plans[-1].model.wide_bytes and not plans[-1].given_up
    tighter = [
        plan for plan in plans if plan.model.graph_rows == 10**6 and not plan.model.wide_bytes
    ]
    assert tighter and "the projection drops" in repr(tighter[0])


def test_a_linear_model_keeps_a_column_for_each_class_or_is_refused():
    work = Workload(10**6, 64, 64, 900, 300, read_bytes=lambda count: 256 * count)
    found = []
    for memory in range(150, 500, 50):
        with suppress(snugfit.BudgetError):
            resources = Resources(memory * MB, 120 * MB, 2, 1.15)
            found.append(plan_fit(work, ModelOptions(method="lank"), resources, Limits()).model)
    assert 0 < len(found) < 7
    assert min(model.components for model in found) >= 300
