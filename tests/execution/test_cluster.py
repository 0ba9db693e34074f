import os
import re
import threading
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
import s3fs
import zarr
from distributed import Client, get_task_stream

import snugfit
from cases import (
    SCALABLE,
    agreement,
    command,
    documents,
    exchange_halos,
    few_labels,
    fit,
    linux_only,
    many_digits,
    peak_of,
    public_set,
    saved,
)
from snugfit import BudgetError, SnugfitError
from snugfit.execution.cluster import local_cluster
from snugfit.execution.meter import Meter

VALUES, TRUTH = many_digits(24_000)
LABELS = few_labels(TRUTH, 100)


@contextmanager
def healthy_workers(client):
    """Both workers must do a fair part of the work, and neither may be restarted or paused."""
    before = client.run(os.getpid)
    with get_task_stream(client) as stream:
        yield
    assert client.run(os.getpid) == before
    changes = [event for events in client.get_events().values() for _, event in events]
    assert not [e for e in changes if isinstance(e, dict) and e.get("status") == "paused"]
    done = [task["worker"] for task in stream.data]
    assert min(done.count(worker) for worker in before) > len(done) / 5


@pytest.fixture(scope="module")
def client():
    with local_cluster(2, 1, 400 * 10**6) as client:
        client.run(os.chdir, os.sep)
        yield client


def steps(method):
    return {"method": method, "iterations": 10 if method == "sock" else None}


@pytest.mark.parametrize("method", SCALABLE)
def test_two_small_workers_agree_with_the_local_run(client, tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, VALUES, LABELS)
    with healthy_workers(client):
        run = fit("X.npy", "labels.npy", out="run.zarr", client=client, **steps(method))
    assert agreement(run, fit(VALUES, LABELS, **steps(method))) >= 0.999


def test_the_commands_on_a_run_use_the_active_client(client, tmp_path):
    local = fit(VALUES, LABELS)
    with Client(client.cluster), healthy_workers(client):
        run = fit(VALUES, out=tmp_path / "run.zarr").classify(LABELS)
        found = run.predict(VALUES[:5000] + 1), run.suggest(5), run.evaluate(TRUTH)
    assert run.attributes["plan"]["execution"]["workers"] == 2
    assert agreement(found[0], local.predict(VALUES[:5000] + 1)) >= 0.999
    assert len(set(found[1]) & set(local.suggest(5))) >= 4
    assert found[2]["accuracy"] == pytest.approx(local.evaluate(TRUTH)["accuracy"], abs=1e-3)


@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_large_projection_reaches_the_workers_through_the_store(client, tmp_path):
    matrix, truth = documents(8000)
    labels = few_labels(truth, 50)
    with healthy_workers(client):
        run = fit(matrix, labels, out=tmp_path / "run.zarr", client=client)
        unseen = run.predict(matrix[:3000], out=tmp_path / "new.zarr", client=client)
    assert run.model.reduction.directions.nbytes > 15 * 10**6
    local = fit(matrix, labels)
    assert agreement(run, local) >= 0.999
    assert agreement(unseen, local.predict(matrix[:3000])) >= 0.999
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.zarr", "run.zarr"]


def test_workers_with_too_little_memory_are_refused(client):
    with pytest.raises(BudgetError, match="memory_limit"):
        fit(VALUES[:8000], method="exact", client=client)


def test_a_worker_without_the_package_is_named(client, tmp_path):
    lacking = next(iter(client.nthreads()))
    hide = """
import sys, snugfit.fitting
sys.hidden, sys.modules["snugfit.fitting"] = snugfit.fitting, None
"""
    client.run(exec, hide, workers=[lacking])
    try:
        with pytest.raises(SnugfitError, match=f"lack snugfit.*{re.escape(lacking)}"):
            fit(VALUES, out=tmp_path / "run.zarr", client=client)
    finally:
        client.run(
            exec, "import sys; sys.modules['snugfit.fitting'] = sys.hidden", workers=[lacking]
        )
    assert not list(tmp_path.iterdir())


def test_workers_that_cannot_see_the_store_are_named(client):
    # Each process has its own memory:// file system.
    with pytest.raises(SnugfitError, match=r"Worker tls://127\.0\.0\.1:\d+ cannot use memory://"):
        fit(VALUES[:500], out="memory://private/run.zarr", client=client)


def test_workers_exchange_halos_where_they_cannot_hold_columns(client, tmp_path, monkeypatch):
    local = fit(VALUES, LABELS, method="lank")
    exchange_halos(monkeypatch)
    with healthy_workers(client):
        run = fit(VALUES, LABELS, out=tmp_path / "run.zarr", client=client, method="lank")
    assert agreement(run, local) >= 0.999


@linux_only
def test_killing_a_worker_in_each_stage_leaves_the_result_unchanged(tmp_path, monkeypatch):
    inputs = saved(tmp_path, VALUES, LABELS)
    options = {"block_rows": 2048}
    expected, killed, advance = fit(VALUES, LABELS, **options), [], Meter.advance
    with local_cluster(2, 1, 400 * 10**6) as client:

        def kill_once_a_stage(meter, steps=1):
            if not meter.quiet and (stage := list(meter.stages)[-1]) not in killed:
                killed.append(stage)
                client.wait_for_workers(2, timeout=120)
                psutil.Process(min(client.run(os.getpid).values())).kill()
            advance(meter, steps)

        monkeypatch.setattr(Meter, "advance", kill_once_a_stage)
        run = fit(
            inputs[0], inputs[2], out=tmp_path / "run.zarr", client=client, quiet=False, **options
        )
    assert killed == list(run.attributes["plan"]["stages"])
    np.testing.assert_allclose(run.probability[:], expected.probability[:], atol=1e-4)


def test_mnist_with_every_store_on_s3_agrees_with_the_local_run(bucket):
    values, truth = public_set("mnist")
    labels = few_labels(truth, 100)
    zarr.create_array(f"{bucket}/data.zarr", data=values, chunks=(4000, 784))
    with local_cluster(2, 1, 400 * 10**6) as client:
        with healthy_workers(client):
            run = fit(f"{bucket}/data.zarr", labels, out=f"{bucket}/run.zarr", client=client)
        assert agreement(run, fit(values, labels)) >= 0.99


def test_input_scratch_and_output_on_s3(bucket, tmp_path):
    values, labels = VALUES[:6000], few_labels(TRUTH[:6000], 100)
    zarr.create_array(f"{bucket}/data.zarr", data=values, chunks=(1000, 144))
    out = f"{bucket}/run.zarr"
    with local_cluster(2, 1, 400 * 10**6) as client:
        for options in ({"method": "sock", "iterations": 3}, {"method": "auto"}):
            with healthy_workers(client):
                run = fit(
                    f"{bucket}/data.zarr",
                    labels,
                    out=out,
                    overwrite=True,
                    client=client,
                    **options,
                )
            assert agreement(run, fit(values, labels, **options)) >= 0.999
    run.classify({0: 3}).export(f"{bucket}/labels.csv")
    assert zarr.open_group(out, mode="r")["prediction"][0] == 3
    files = s3fs.S3FileSystem(use_listings_cache=False)
    assert sorted(name.rpartition("/")[2] for name in files.ls(bucket)) == [
        "data.zarr",
        "labels.csv",
        "run.zarr",
    ]
    stored = b"".join(files.cat(out, recursive=True, on_error="omit").values())
    assert b"test-secret-key" not in stored and b"test-key-id" not in stored


@linux_only
def test_the_budget_covers_the_whole_tree_of_a_local_cluster(tmp_path):
    arguments = [
        "fit",
        *saved(tmp_path, VALUES, LABELS),
        "--out",
        tmp_path / "run.zarr",
        "--workers",
        2,
    ]
    budget = int(re.search(r"--memory (\d+)MB", command(*arguments, "--memory", "300MB").stderr)[1])
    others, sums, ended = set(psutil.Process().children(recursive=True)), [], threading.Event()

    def watch():
        while not ended.wait(0.02):
            with suppress(psutil.Error):
                ours = set(psutil.Process().children(recursive=True)) - others
                sums.append(sum(process.memory_info().rss for process in ours))

    (watcher := threading.Thread(target=watch)).start()
    finished = command(*arguments, "--memory", f"{budget}MB")
    ended.set()
    watcher.join(30)
    assert finished.returncode == 0, finished.stderr
    assert max(sums) <= budget * 10**6
    assert agreement(snugfit.open_run(tmp_path / "run.zarr"), fit(VALUES, LABELS)) >= 0.99


def test_a_local_cluster_leaves_the_environment_as_it_was():
    before = dict(os.environ)
    with local_cluster(1, 1, 400 * 10**6) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
    assert dict(os.environ) == before


@linux_only
def test_the_smallest_budget_holds_with_the_output_on_s3(bucket, tmp_path):
    inputs = saved(tmp_path, VALUES[:2000], LABELS[:2000])
    arguments = ["fit", *inputs, "--out", f"{bucket}/run.zarr", "--method", "nysck"]
    budget = int(re.search(r"--memory (\d+)MB", command(*arguments, "--memory", "50MB").stderr)[1])
    assert peak_of(*arguments, "--memory", f"{budget}MB") <= budget * 10**6
