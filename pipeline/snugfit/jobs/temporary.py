"""Temporary stores: private, removed with their last user, and cleared after a killed process."""

import functools
import json
import os
import re
import uuid
import weakref
from contextlib import suppress

from snugfit_storage.errors import SnugfitError
from snugfit_storage.store import LocalStore, Store
from snugfit_storage.store.local import temporary_root
from snugfit_storage.store.locks import may_live, this_process

OWNER = "owner.json"
NAME = re.compile(r"(.*\.)?snugfit-[0-9a-f]{32}")


class _Owner:
    """A temporary store is removed when its owner is collected."""


def new_name() -> str:
    return f"snugfit-{uuid.uuid4().hex}"


def make_temporary(place: Store) -> Store:
    """A place for work inside `place`, whose name ends in a `new_name`."""
    clear_abandoned(place.parent_and_name()[0])
    make_private(place)
    place.write(OWNER, [json.dumps(this_process()).encode()])
    owner = _Owner()
    weakref.finalize(owner, _remove_in, os.getpid(), place)
    return place.kept_by(owner) / "files"


def make_private(place: Store) -> None:
    if isinstance(place, LocalStore):
        place.path.mkdir(0o700, parents=True, exist_ok=True)


def clear_abandoned(folder: Store) -> None:
    """Delete the temporary stores of this host's dead processes."""
    with suppress(OSError):  # a shared folder need not be listable
        for name in filter(NAME.fullmatch, folder.names()):
            with suppress(OSError):  # another user's
                if _is_ours(place := folder / name) and not may_live(place.read(OWNER)):
                    _remove(place)


@functools.cache
def clear_usual_place() -> None:
    clear_abandoned(temporary_root())


def _is_ours(place: Store) -> bool:
    if isinstance(place, LocalStore) and hasattr(os, "getuid"):
        return place.path.lstat().st_uid == os.getuid() and not place.path.is_symlink()
    return True


def _remove(place: Store) -> None:
    place.remove("files")  # the owner's note goes last, or a kill here would leave the rest forever
    place.remove()


def _remove_in(process: int, place: Store) -> None:
    if os.getpid() == process:  # a forked child must not take it away from its parent
        with suppress(OSError, SnugfitError):  # a later job clears it
            _remove(place)
