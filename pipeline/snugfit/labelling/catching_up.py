"""Bringing saved answers into a run, behind the widget and before anything else uses the run."""

from __future__ import annotations

import functools
import inspect
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from snugfit.execution.memory_baseline import Caller
from snugfit.labelling.journal import FOLDER, Answer, Journal, Ledger
from snugfit.options import JobOptions
from snugfit.options.commands import AuditOptions, ClassifyOptions
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.run.publishing import stored_attributes
from snugfit_storage.store import Store
from snugfit_storage.store.locks import BusyError

if TYPE_CHECKING:
    from snugfit.holdings import Holdings
    from snugfit.jobs.job import Job

BUSY_SECONDS = 60
POLL_SECONDS = 0.2
# What a Run inherits that depends on its labels.
INHERITED = ("labels", "classes", "prediction", "probability", "novelty")

_turns: dict[tuple[str, int], threading.Lock] = {}
_this_thread = threading.local()


def learn(run: StoredRun, journal: Journal, options: JobOptions, wait: float) -> None:
    """Make all waiting answers one edit of the run. Another job may delay it by `wait` seconds."""
    keys: list[str] = []

    def edit(held: Holdings, job: Job) -> Holdings:
        journal.revision()
        keys[:] = journal.keys()  # under the run's lock, so that old answers never follow new ones
        return _with_answers(run, journal.latest(keys), held, job)

    give_up = time.monotonic() + wait
    while journal.keys():
        from snugfit.commands.classify import revise

        try:
            revise(run, options, Caller.now(), edit)
            return journal.forget(keys)
        except BusyError:
            if time.monotonic() >= give_up:
                raise
            time.sleep(POLL_SECONDS)
    return None


def _with_answers(run: StoredRun, answers: list[Answer], held: Holdings, job: Job) -> Holdings:
    from snugfit.commands import editing
    from snugfit.commands.trust.auditing import add_audit_labels

    def given(ledger: Ledger) -> dict[int, str]:
        return {row: name for own, row, name in answers if own == ledger and name is not None}

    def taken_back(ledger: Ledger) -> list[int]:
        return [row for own, row, name in answers if own == ledger and name is None]

    if rows := taken_back("labels"):
        held = editing.remove_labels(run, rows, False, held)
    if rows := taken_back("audit"):
        held = editing.remove_labels(run, rows, True, held)
    if rows := taken_back("skipped"):
        held = editing.unskip_rows(run, rows, held)
    if rows := list(given("skipped")):
        held = editing.skip_rows(run, rows, held)
    if labels := given("labels"):
        held = editing.add_labels(run, ClassifyOptions(labels), held, job)
    trained = set(held.labels.rows.tolist()) if given("audit") else ()
    if labels := {row: name for row, name in given("audit").items() if row not in trained}:
        held = add_audit_labels(run, AuditOptions(labels), held, job)
    return held


@contextmanager
def _within_a_call() -> Iterator[bool]:
    """Whether it is the outermost. A command must not have the run changed under it."""
    is_outermost, _this_thread.is_within = not getattr(_this_thread, "is_within", False), True
    try:
        yield is_outermost
    finally:
        _this_thread.is_within = not is_outermost


@contextmanager
def turn(run: Store) -> Iterator[None]:
    """Wait until no other thread is learning the answers of this run."""
    place = run.location, id(getattr(run, "objects", None))  # all runs in memory share a location
    with _turns.setdefault(place, threading.Lock()), _within_a_call():
        yield


def catch_up(store: Store, wait: float = BUSY_SECONDS) -> None:
    """Make a run hold every answer that was saved, in this process or one that has gone."""
    if not (store / FOLDER).names():
        return
    with turn(store):
        try:
            model_id = (stored_attributes(store) or {}).get("model_id", "")
            if (journal := Journal(store, model_id)).keys():
                learn(
                    StoredRun(store), journal, JobOptions(memory=journal.memory, quiet=True), wait
                )
        except (SnugfitError, OSError) as error:  # the call that follows may be the remedy
            warnings.warn(
                f"Answers from label() are saved in {store / FOLDER}, but not yet among the "
                f"run's labels. {error}",
                stacklevel=3,
            )


def catches_up[Kind: type](kind: Kind) -> Kind:
    """Each public method and property of a class of runs first calls `catch_up`."""

    def after_catching_up(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(run: StoredRun, *values: Any, **keywords: Any) -> Any:
            with _within_a_call() as is_outermost:
                if is_outermost:
                    catch_up(run.store, wait=0)  # the job that is busy may be the caller
                return method(run, *values, **keywords)

        return call

    public = [name for name in vars(kind) if not name.startswith("_")]
    for name in (*public, *INHERITED, "__repr__", "_repr_html_"):
        member = getattr(kind, name, None)
        if isinstance(member, property) and member.fget:
            setattr(kind, name, property(after_catching_up(member.fget)))
        elif inspect.isfunction(member):
            setattr(kind, name, after_catching_up(member))
    return kind
