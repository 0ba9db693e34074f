"""Opening whatever users have as an `Input`."""

from __future__ import annotations

import os
from typing import Any

from snugfit_storage.errors import SnugfitError
from snugfit_storage.readers.containers import open_member
from snugfit_storage.readers.files import split_address
from snugfit_storage.readers.formats import format_of, root_node
from snugfit_storage.readers.matrices import InOrder, RowMatrix
from snugfit_storage.readers.objects import matrix_of_object
from snugfit_storage.source import Input, TableOptions

NO_OPTIONS = TableOptions()


def open_input(
    data: Any, table: TableOptions = NO_OPTIONS, *, like: dict[str, Any] | None = None
) -> Input:
    """A `Source` where rows can be read in place, and otherwise an `Input` to stage."""
    if not isinstance(data, str | os.PathLike):
        return matrix_of_object("the data", data)
    location, member = split_address(data)
    kind = format_of(location)
    if (root := root_node(location, kind)) is None:
        raise SnugfitError(f"{location} is not an array file.")
    matrix = open_member(root, member, table)
    if like:
        matrix.match(like)
    found = InOrder(matrix) if kind == "npz" and isinstance(matrix, RowMatrix) else matrix
    found.location = location
    return found
