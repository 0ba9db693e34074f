"""Jobs that are killed, interrupted or starved of disk, and the safety of their outputs."""

import errno
import functools
import itertools
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import snugfit
from cases import (
    agreement,
    command,
    exchange_halos,
    few_labels,
    fit,
    linux_only,
    many_digits,
    saved,
)
from snugfit import SnugfitError
from snugfit_storage.store import LocalStore, locks, open_store

VALUES, TRUTH = many_digits(3000)
LABELS = few_labels(TRUTH, 50)
SMALL = {"block_rows": 1024, "threads": 1}
KEPT = tempfile.TemporaryDirectory()
CHANGES = ("write", "remove", "hand_over")

# The process signals itself at its n-th change to a store: moments that do not depend on timing.
SIGNALLED_COMMAND = f"""
import itertools, os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
from snugfit.cli import main
from snugfit_storage.store import LocalStore
counter, moment, number = itertools.count(), int(sys.argv[1]), int(sys.argv[2])
def signalling(change):
    def changed(*arguments):
        if next(counter) == moment:
            os.kill(os.getpid(), number)
        return change(*arguments)
    return changed
for name in {CHANGES}:
    setattr(LocalStore, name, signalling(getattr(LocalStore, name)))
sys.exit(main(sys.argv[3:]))
"""


class Died(BaseException):
    pass


@contextmanager
def changes(fail_at=None, error=Died):
    """Count the changes to local stores. From change `fail_at` on, they all fail."""
    made = []

    def counted(change):
        def changed(store, *arguments):
            if fail_at is not None and len(made) >= fail_at:
                raise error
            place = store.path.parts[-2:]  # a resumed job's pass that verifies is no work repeated
            is_receipt = (
                change.__name__ == "write" and place[0] == "receipts" and "verify" not in place
            )
            made.append("receipt" if is_receipt else change.__name__)
            return change(store, *arguments)

        return changed

    with pytest.MonkeyPatch.context() as patch, suppress(Died):
        for name in CHANGES:
            patch.setattr(LocalStore, name, counted(getattr(LocalStore, name)))
        yield made


@functools.cache
def undisturbed(_patched=False, /, **options):
    """The run, in a folder that lasts, and its count of changes. A patched one is cached apart."""
    with changes() as made:
        out = Path(tempfile.mkdtemp(dir=KEPT.name)) / "undisturbed.zarr"
        run = fit(VALUES, LABELS, out=out, **SMALL | options)
    return run, len(made)


def stop_at(share, out, patched=False, **options):
    whole, count = undisturbed(patched, **options)
    with changes(int(share * count)):
        fit(VALUES, LABELS, out=out, **SMALL | options)
    return whole, count


def signalled(moment, number, *arguments):
    line = [sys.executable, "-c", SIGNALLED_COMMAND, *map(str, (moment, int(number), *arguments))]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@linux_only
def test_kills_at_twenty_seeded_moments_all_resume(tmp_path):
    with changes() as made:
        whole = fit(VALUES, LABELS, out=tmp_path / "undisturbed.zarr", **SMALL)
    inputs, publishing = saved(tmp_path, VALUES, LABELS), made.index("hand_over") - 5
    for moment in np.random.default_rng(0).choice(publishing, 20, replace=False):
        out = tmp_path / f"{moment}.zarr"
        killed = signalled(
            moment, signal.SIGKILL, "fit", *inputs, "--out", out, "--block-rows", 1024
        )
        killed.communicate(timeout=120)
        assert killed.returncode == -signal.SIGKILL
        with pytest.raises(SnugfitError):
            snugfit.open_run(out)
        assert agreement(fit(inputs[0], inputs[2], out=out, **SMALL), whole) == 1
    assert not list(tmp_path.glob("*.work"))


@pytest.mark.parametrize(
    "options", [{"keep_graph": True}, {"method": "sock", "iterations": 8}, {"disk": "36MB"}]
)
@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_finished_blocks_are_not_done_again_even_under_another_budget(tmp_path, share, options):
    with changes() as needed:
        whole = fit(VALUES, LABELS, out=tmp_path / "undisturbed.zarr", **SMALL | options)
    with changes(int(share * len(needed))) as before:
        fit(VALUES, LABELS, out=tmp_path / "run.zarr", **SMALL | options)
    with changes() as after:
        run = fit(VALUES, LABELS, out=tmp_path / "run.zarr", memory="150MB", threads=2, **options)
    assert run.attributes["cost"]["resumed"]
    # Only the classifier's passes over a few rows may be done twice.
    assert (before + after).count("receipt") <= needed.count("receipt") + 7
    np.testing.assert_array_equal(run.virtual_samples[:], whole.virtual_samples[:])


@pytest.mark.parametrize("halos_first", [False, True])
@pytest.mark.parametrize("share", [0.35, 0.5, 0.65])
def test_the_eigenpairs_resume_with_more_or_less_room_for_columns(tmp_path, share, halos_first):
    with pytest.MonkeyPatch.context() as patch:
        if halos_first:
            exchange_halos(patch)
        whole, _ = stop_at(share, tmp_path / "run.zarr", halos_first, tol=1e-3)
    assert list((tmp_path / "run.zarr.work").glob("*/scratch/eigenpairs/decisions/coarse"))
    with pytest.MonkeyPatch.context() as patch:
        if not halos_first:
            exchange_halos(patch)
        run = fit(VALUES, LABELS, out=tmp_path / "run.zarr", tol=1e-3, **SMALL)
    assert run.attributes["cost"]["resumed"]
    np.testing.assert_array_equal(run.virtual_samples[:], whole.virtual_samples[:])


@pytest.mark.parametrize("change", ["data", "labels", "option"])
def test_stale_work_is_not_reused(tmp_path, change):
    stop_at(0.8, tmp_path / "run.zarr")
    values = VALUES[::-1] if change == "data" else VALUES
    labels = few_labels(TRUTH, 50, 1) if change == "labels" else LABELS
    options = SMALL | {"neighbors": 7 if change == "option" else None}
    run = fit(values, labels, out=tmp_path / "run.zarr", **options)
    assert not run.attributes["cost"]["resumed"]
    assert agreement(run, fit(values, labels, **options)) == 1


@pytest.mark.parametrize(
    ("share", "pattern"),
    [
        (0.5, "matrix/0.0"),
        (0.5, "staged/model/reduced/c.1.0"),
        (0.9, "vectors/1/c.0.0"),
        (0.9, "decisions/tree"),
    ],
)
@pytest.mark.parametrize("harm", ["zeros", "missing"])
def test_damaged_work_is_found_and_done_again(tmp_path, share, pattern, harm):
    whole, _ = stop_at(share, tmp_path / "run.zarr")
    (victim,) = (tmp_path / "run.zarr.work").rglob(pattern)
    victim.write_bytes(bytes(victim.stat().st_size))
    if harm == "missing":
        victim.unlink()
    run = fit(VALUES, LABELS, out=tmp_path / "run.zarr", **SMALL)
    assert agreement(run, whole) == 1
    assert agreement(run.predict(VALUES), whole.predict(VALUES)) == 1


def test_a_death_at_any_step_of_publishing_leaves_the_old_results_or_the_new(tmp_path):
    out, new_labels = tmp_path / "run.zarr", np.where(LABELS[:300] < 0, -1, LABELS[:300] % 2)
    old = fit(VALUES[:300], TRUTH[:300] % 3, method="nysck")
    new = fit(VALUES[:300], new_labels, method="nysck")
    for work in (
        lambda: fit(VALUES[:300], new_labels, method="nysck", out=out, overwrite=True),
        lambda: snugfit.open_run(out).classify(new_labels, replace=True),
    ):
        seen, count = set(), None
        for back in itertools.chain([None], range(1, 32)):
            fit(VALUES[:300], TRUTH[:300] % 3, method="nysck", out=out, overwrite=True)
            with changes(back and count - back) as made:
                work()
            count = count or len(made)
            run = snugfit.open_run(out)
            expected = {3: old, 2: new}[len(run.classes)]
            np.testing.assert_allclose(run.probability[:], expected.probability[:], atol=1e-5)
            assert len(run.labels) == len(expected.labels)
            seen.add(len(run.classes))
            LocalStore(tmp_path).remove("run.zarr.work")
        assert seen == {2, 3}


@pytest.mark.parametrize("back", range(3, 20, 3))
def test_a_job_that_died_while_publishing_is_finished_by_the_same_command(tmp_path, back):
    whole, count = undisturbed(method="nysck")
    with changes(count - back):
        fit(VALUES, LABELS, out=tmp_path / "run.zarr", method="nysck", **SMALL)
    assert (
        agreement(fit(VALUES, LABELS, out=tmp_path / "run.zarr", method="nysck", **SMALL), whole)
        == 1
    )
    assert not (tmp_path / "run.zarr.work").exists()


def test_a_job_that_died_after_publishing_does_not_answer_for_other_work(tmp_path):
    options = SMALL | {"out": tmp_path / "run.zarr", "method": "nysck"}
    with changes(undisturbed(method="nysck")[1] - 3):
        fit(VALUES, LABELS, **options)
    assert (tmp_path / "run.zarr.work/fit.json").exists()
    with pytest.raises(SnugfitError, match="--overwrite"):
        fit(VALUES, TRUTH % 2, **options)
    assert fit(VALUES, TRUTH % 2, overwrite=True, **options).classes == [0, 1]


def test_a_full_disk_gives_a_message_and_a_resumable_run(tmp_path):
    whole, count = undisturbed()
    options = SMALL | {"out": tmp_path / "run.zarr", "scratch": tmp_path / "scratch"}
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with (
        changes(count // 2, full),
        pytest.raises(SnugfitError, match=r"disk is full.*same command"),
    ):
        fit(VALUES, LABELS, **options)
    run = fit(VALUES, LABELS, **options)
    assert run.attributes["cost"]["resumed"]
    assert agreement(run, whole) == 1
    assert not list((tmp_path / "scratch").iterdir())


@linux_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_job_says_so_and_resumes(tmp_path, number):
    arguments = ["fit", *saved(tmp_path, VALUES, LABELS), "--out", tmp_path / "run.zarr", "--quiet"]
    job = signalled(100, number, *arguments)
    assert (
        job.communicate(timeout=120)[1]
        == "snugfit: stopped. Run the same command again to resume.\n"
    )
    assert job.returncode == 128 + number
    assert "resumed" in command(*arguments).stdout


@linux_only
def test_a_second_live_job_is_refused_and_a_dead_one_is_taken_over(tmp_path):
    arguments = ["fit", *saved(tmp_path, VALUES, LABELS), "--out", tmp_path / "run.zarr"]
    first = signalled(100, signal.SIGSTOP, *arguments)
    try:
        os.waitpid(first.pid, os.WUNTRACED)
        second = command(*arguments)
    finally:
        first.kill()
        first.communicate(timeout=120)
    assert (second.returncode, "Another snugfit job" in second.stderr) == (2, True)
    assert "resumed" in command(*arguments).stdout


def test_on_an_object_store_a_lease_holds_while_it_beats(bucket, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.2)
    folder = open_store(f"{bucket}/run.zarr.work")
    with (
        locks.exclusive(folder, "the run"),
        pytest.raises(SnugfitError, match="Another"),
        locks.exclusive(folder, "the run"),
    ):
        pass
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    folder.write(locks.LOCK, [b'{"token": "dead", "host": "elsewhere", "pid": 1}'])
    with locks.exclusive(folder, "the run"):
        assert b"dead" not in folder.read(locks.LOCK)
    assert folder.names() == []
