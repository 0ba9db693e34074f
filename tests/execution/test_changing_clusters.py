"""Clusters that start empty, grow, shrink or vanish."""

import functools
import os
import socket
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, get_task_stream, get_worker
from threadpoolctl import threadpool_info, threadpool_limits

from cases import agreement, few_labels, fit, linux_only, many_digits, saved
from servers import free_ports
from snugfit.execution import cluster_runner, on_workers
from snugfit.execution.cluster import local_cluster
from snugfit.execution.cluster_runner import ClusterRunner
from snugfit.execution.engine import Engine
from snugfit.execution.meter import Meter
from snugfit_storage.errors import UnavailableError
from snugfit_storage.inputs import open_input
from snugfit_storage.store import LocalStore

VALUES, TRUTH = many_digits(3000)
LABELS = few_labels(TRUTH, 50)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def expected():
    return fit(VALUES, LABELS, block_rows=256)


@contextmanager
def threaded_cluster(workers, memory_limit=0):
    options = {"threads_per_worker": 1, "processes": False, "memory_limit": memory_limit}
    with (
        LocalCluster(
            n_workers=workers, silence_logs=50, protocol="tcp://", **options, **LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield cluster, client


def at_task(patch, number, action):
    """Do something when that many tasks of a job have ended."""
    advance, ended = Meter.advance, []

    def counting(meter, steps=1):
        ended.append(steps)
        if len(ended) == number:
            action()
        advance(meter, steps)

    patch.setattr(Meter, "advance", counting)


def test_a_job_that_starts_on_one_worker_gives_tasks_to_eight(tmp_path, monkeypatch, expected):
    with threaded_cluster(1) as (cluster, client):
        at_task(monkeypatch, 1, lambda: (cluster.scale(8), client.wait_for_workers(8, timeout=60)))
        with get_task_stream(client) as stream:
            run = fit(VALUES, LABELS, out=tmp_path / "run", client=client, block_rows=256)
    assert run.attributes["plan"]["execution"]["workers"] == 1
    assert len({task["worker"] for task in stream.data}) == 8
    assert agreement(run, expected) >= 0.999


def test_an_adaptive_cluster_at_zero_finishes_and_shrinks_again(tmp_path, expected):
    with threaded_cluster(0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=3, interval="50ms", wait_count=1)
        run = fit(VALUES, LABELS, out=tmp_path / "run", client=client, block_rows=256)
        give_up = time.monotonic() + 60
        while client.nthreads():
            assert time.monotonic() < give_up
            time.sleep(0.05)
    assert agreement(run, expected) >= 0.999


def test_without_workers_a_job_says_so_and_can_be_resumed(tmp_path, monkeypatch, capsys, expected):
    monkeypatch.setattr(cluster_runner, "WAIT_SECONDS", 0.5)
    options = {"out": tmp_path / "run", "block_rows": 256}
    with threaded_cluster(1) as (cluster, client), monkeypatch.context() as patch:
        at_task(patch, 40, lambda: cluster.sync(cluster.workers[0].close))
        with pytest.raises(UnavailableError, match="no workers"):
            fit(VALUES, LABELS, client=client, quiet=False, **options)
    assert "no workers" in capsys.readouterr().err
    run = fit(VALUES, LABELS, **options)
    assert run.attributes["cost"]["resumed"] and agreement(run, expected) >= 0.999


def where(_item):
    time.sleep(0.01)
    blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {"worker": np.array(get_worker().address), "blas": max(blas)}


def engine_on(client, folder, said, inputs=(), task_bytes=None):
    runner = ClusterRunner(client, [], None, said.append)
    runner.prepare(LocalStore(folder), [], inputs)
    meter = Meter(quiet=True, baseline=0, started=0)
    return Engine(LocalStore(folder), runner, meter, task_bytes=task_bytes)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [("gone", "sees another"), ("zeros", "reads other values"), ("small", "less memory")],
)
def test_an_unfit_late_worker_is_named_and_gets_no_tasks(tmp_path, monkeypatch, fault, complaint):
    np.save(path := tmp_path / "X.npy", np.ones((4, 2)))
    with threaded_cluster(1) as (cluster, client):
        engine = engine_on(client, tmp_path / "work", said := [], [open_input(path)], 10**6)
        if fault == "small":
            starved = on_workers.Memory("host", 1, 10**8, 10**8, 10**10, 1)
            monkeypatch.setattr(on_workers, "measure", lambda worker: starved)
        else:
            path.unlink() if fault == "gone" else np.save(path, np.zeros((4, 2)))
        (first,) = client.nthreads()
        cluster.scale(2)
        client.wait_for_workers(2, timeout=60)
        assert set(engine.map("pass", where, range(20)).stacked("worker")) == {first}
        assert len(said) == 1 and complaint in said[0] and first not in said[0]

        monkeypatch.setattr(cluster_runner, "WAIT_AMONG_UNFIT_SECONDS", 0)
        client.retire_workers([first])
        with pytest.raises(UnavailableError, match=complaint):
            engine.map("next", where, range(20))


def test_workers_without_a_limit_share_their_host():
    with threaded_cluster(4) as (_, client):
        assert 4 * ClusterRunner(client, [], None, print).room < psutil.virtual_memory().available


def test_blas_has_one_thread_in_a_task_and_its_own_count_afterwards(tmp_path):
    with threadpool_limits(2, user_api="blas"), threaded_cluster(2) as (_, client):
        before = threadpool_info()
        during = engine_on(client, tmp_path, []).map("pass", where, range(8)).stacked("blas")
        assert set(during) == {1} and threadpool_info() == before


def test_a_local_cluster_is_closed_to_those_without_its_certificate():
    with local_cluster(1, 1, 400 * 10**6) as client:
        anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
        for address in (client.scheduler.address, *client.nthreads()):
            assert address.startswith("tls://127.0.0.1:")
            plain = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), 30)
            with pytest.raises(OSError) as refused, anonymous.wrap_socket(plain) as connection:
                if not connection.recv(1):
                    raise ConnectionResetError
            assert not isinstance(refused.value, TimeoutError)
        page = f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}/json/identity.json"
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(page, timeout=30)


@linux_only
def test_a_lost_scheduler_ends_in_one_message_and_a_resumable_run(tmp_path, expected):
    (port,), quiet = free_ports(1), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    start = functools.partial(subprocess.Popen, cwd=tmp_path)
    dask, address = [sys.executable, "-m", "dask"], f"tcp://127.0.0.1:{port}"
    scheduler = start([*dask, "scheduler", "--port", str(port), *local], **quiet)
    worker = start([*dask, "worker", address, "--no-nanny", "--nthreads", "1", *local], **quiet)
    inputs = saved(tmp_path, VALUES, LABELS)
    line = ["fit", *inputs, "--out", "run", "--scheduler", address, "--block-rows", "256"]
    job = start([sys.executable, "-m", "snugfit", *line], stderr=subprocess.PIPE, text=True)
    try:
        next(said for said in job.stderr if said.startswith("reduce: done"))
        scheduler.kill()
        said = job.communicate(timeout=120)[1]
    finally:
        for process in (job, worker, scheduler):
            process.kill()
            process.wait(30)
    message, *others = [line for line in said.splitlines() if ": done in" not in line]
    assert not others, said
    assert job.returncode == 2 and "scheduler has stopped" in message
    run = fit(inputs[0], inputs[2], out=tmp_path / "run")
    assert run.attributes["cost"]["resumed"] and agreement(run, expected) >= 0.999


@linux_only
def test_the_batch_queue_example_runs_on_the_local_job_class(tmp_path, monkeypatch, expected):
    jobqueue = pytest.importorskip("dask_jobqueue.local")
    monkeypatch.chdir(tmp_path)
    inputs, others = saved(tmp_path, VALUES, LABELS), set(psutil.Process().children(True))
    local = ["--host 127.0.0.1", "--no-dashboard", "--dashboard-address 127.0.0.1:0"]
    with jobqueue.LocalCluster(
        cores=1,
        processes=1,
        memory="1GB",
        nanny=False,
        scheduler_options=LOOPBACK,
        worker_extra_args=local,
        local_directory=os.fspath(tmp_path),
    ) as cluster:
        cluster.adapt(maximum_jobs=2)
        try:
            with cluster.get_client() as client:
                run = fit(inputs[0], inputs[2], out="run.zarr", client=client, block_rows=256)
        finally:
            started = set(psutil.Process().children(True)) - others
    for process in psutil.wait_procs(started, 5)[1]:
        process.kill()
    assert agreement(run, expected) >= 0.999
