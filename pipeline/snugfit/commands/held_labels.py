"""Printing the labels of a run, whatever has happened to the rest of it."""

from collections.abc import Callable
from typing import IO

from snugfit.jobs.kept_labels import write_sheet
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError, UnavailableError
from snugfit_storage.run.publishing import read_attributes
from snugfit_storage.run.rescue import rescue
from snugfit_storage.store import open_store


def write_held_labels(
    stream: IO[str], location: str, warn: Callable[[str], None], group: str = "labels"
) -> None:
    run, trouble = open_store(location), None
    try:
        read_attributes(run)  # which finishes publishing, where that can be done
    except UnavailableError:
        raise
    except (SnugfitError, OSError) as error:
        trouble = error
    found = rescue(run)
    if group not in found.held.groups:
        if trouble:
            raise trouble
        if group == "audit":
            raise SnugfitError(f"{run} has no audit labels yet. Give it some with audit.")
        StoredRun(run).require_model("the labels")
        raise SnugfitError(f"{run} has no labels yet. Give it some with classify.")
    if trouble:
        warn(f"{run} does not open as a run. These are the labels that it last held.")
    if not found.has_names:
        warn("The names of the classes are lost. They are numbered in their sorted order.")
    write_sheet(stream, found, group)
