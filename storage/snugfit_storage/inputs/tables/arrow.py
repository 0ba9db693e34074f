"""Arrow arrays as cells, and the tables that come in record batches.

Buffers are read directly, since `to_numpy` would import pandas.
"""

import uuid
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from snugfit_storage.inputs.columns import cell_text
from snugfit_storage.inputs.files import reading
from snugfit_storage.inputs.source import PIECE, Rows
from snugfit_storage.inputs.tables.table import TEXT, Block, Cells, Table, Texts, unique_names

IMPORT_BYTES = 45_000_000
SPARK_VECTOR = ["type", "size", "indices", "values"]
VALUE_BYTES = 48  # with its two levels, in buffers that grow by doubling, and copied out
LARGEST_BLOCK = 48 * PIECE


def _is_list(kind: Any) -> bool:
    return str(kind).partition("<")[0].endswith("list")


def number_type(kind: Any) -> np.dtype | None:
    """The NumPy type of a column's numbers, or of those in its lists."""
    from pyarrow import types

    if hasattr(kind, "value_type"):
        return number_type(kind.value_type)
    if types.is_boolean(kind) or types.is_decimal(kind):
        return np.dtype(np.uint8 if types.is_boolean(kind) else float)
    for letter, test in (("f", "floating"), ("i", "signed_integer"), ("u", "unsigned_integer")):
        if getattr(types, f"is_{test}")(kind):
            return np.dtype(f"{letter}{kind.bit_width // 8}")
    return None


def numbers_of(array: Any, dtype: Any) -> np.ndarray:
    import pyarrow

    if array.type != (kind := pyarrow.from_numpy_dtype(dtype)):
        array = array.cast(kind)
    present, content = array.buffers()
    values = np.frombuffer(content or b"", dtype, len(array), array.offset * kind.bit_width // 8)
    if not array.null_count:
        return values
    bits = np.unpackbits(np.frombuffer(present, np.uint8), bitorder="little")
    return np.where(bits[array.offset : array.offset + len(array)], values, np.nan)


def cells_of(array: Any, form: str | None = None) -> Cells:
    import pyarrow
    from pyarrow import types

    if isinstance(array, pyarrow.ExtensionArray):
        array = array.storage
    if types.is_dictionary(array.type):
        values = array.dictionary
        is_view = str(values.type) == "string_view"  # which `take` does not know
        array = (values.cast(pyarrow.large_string()) if is_view else values).take(array.indices)
    kind = array.type
    if form != TEXT and (dtype := number_type(kind)):
        if not _is_list(kind):
            return numbers_of(array, dtype)
        lengths = numbers_of(array.value_lengths(), np.int64)
        if (lengths == lengths[0]).all() and lengths[0] > 0:
            inner = cells_of(array.flatten())
            if isinstance(inner, np.ndarray):
                return inner.reshape(len(array), -1)
    is_spark = types.is_struct(kind) and [field.name for field in kind] == SPARK_VECTOR
    if form != TEXT and is_spark and (rows := _spark_vectors(array)) is not None:
        return rows
    if types.is_fixed_size_binary(kind) and kind.byte_width == 16:
        return Texts.of(str(uuid.UUID(bytes=cell)) if cell else "" for cell in array.to_pylist())
    if types.is_temporal(kind) or types.is_integer(kind) or str(kind).endswith("string_view"):
        array = array.cast(pyarrow.large_string())
    if not str(array.type).endswith("string"):
        return Texts.of(map(cell_text, array.to_pylist()))
    coded = array.dictionary_encode(null_encoding="encode")
    return Texts(
        numbers_of(coded.indices, np.int32), [t or "" for t in coded.dictionary.to_pylist()]
    )


def _spark_vectors(array: Any) -> Rows | None:
    """Each is dense, or sparse with a size and indices. None unless all have one size."""
    from scipy.sparse import csr_array

    kinds, sizes, indices, values = array.flatten()
    dense, counts = numbers_of(kinds, np.int8) == 1, numbers_of(values.value_lengths(), np.int64)
    widths = np.where(dense, counts, numbers_of(sizes, np.int64))
    if not (widths == widths[0]).all():
        return None
    pointers = np.append(0, counts.cumsum())
    columns = np.arange(pointers[-1]) - np.repeat(pointers[:-1], counts)
    columns[np.repeat(~dense, counts)] = numbers_of(indices.flatten(), np.int64)
    parts = numbers_of(values.flatten(), np.float64), columns, pointers
    (rows := csr_array(parts, (len(array), int(widths[0])))).check_format()
    return rows


class ArrowTable(Table):
    file: Any
    constants: Mapping[str, str] = {}  # columns that a folder's name gives
    row_bytes: dict[str, float]  # the memory that a cell of each column takes on its way

    def _describe(self, schema: Any, partitions: Mapping[str, str] = {}) -> None:
        self.constants = {
            key: value for key, value in partitions.items() if key not in schema.names
        }
        self.names = unique_names(self.name, [*schema.names, *self.constants])
        self.fields = dict(zip(self.names, schema.names, strict=False))
        types = zip(self.names, map(number_type, schema.types), strict=False)
        self.stored = {name: dtype for name, dtype in types if dtype is not None}
        index = (schema.pandas_metadata or {}).get("index_columns") or [None]
        self.index = self.find(index[0]) if isinstance(index[0], str) else None
        if isinstance(steps := index[0], dict) and (steps["start"], steps["step"]) != (0, 1):
            self.first_of_index = [str(steps["start"] + row * steps["step"]) for row in range(2)]
        self.row_bytes = dict.fromkeys(self.names, 8.0)

    @abstractmethod
    def _batches(self, fields: list[str], rows: int, memory: int) -> Iterator[Any]:
        """Record batches of any length. That of `rows`, or of `memory` bytes, suits best."""

    def reading_memory(self, names: Sequence[str]) -> int:
        return 16 * PIECE + int(sum(self.row_bytes[name] for name in names))

    def blocks(self, wanted: Mapping[str, str | None], memory: int) -> Iterator[Block]:
        room, first = min(2 * PIECE + memory, LARGEST_BLOCK), 0
        rows = max(1, int(room / sum(self.row_bytes[name] + 16 for name in wanted)))
        fields = [self.fields[name] for name in wanted if name in self.fields]
        with reading(self.name):
            for batch in self._batches(fields, rows, memory):
                for start in range(0, batch.num_rows, rows):
                    part = batch.slice(start, rows)
                    yield self.block([self._cells(part, *each) for each in wanted.items()], first)
                    first += part.num_rows
                batch = part = None  # before the next is read

    def _cells(self, batch: Any, name: str, form: str | None) -> Cells:
        if name in self.fields and (at := batch.schema.get_field_index(self.fields[name])) >= 0:
            return cells_of(batch.column(at), form)
        return Texts(np.zeros(batch.num_rows, np.intp), [self.constants.get(name, "")])


class ArrowObject(ArrowTable):
    """Whatever offers a stream of Arrow batches, as Polars and pyarrow do, without a copy."""

    def __init__(self, value: Any) -> None:
        import pyarrow

        self.name = "the data frame"
        self.table = pyarrow.RecordBatchReader.from_stream(value).read_all()
        self.rows = self.table.num_rows
        self._describe(self.table.schema)
        for name, column in zip(self.names, self.table.columns, strict=True):
            self.row_bytes[name] += 100 + 8 * column.get_total_buffer_size() / max(1, self.rows)

    def _batches(self, fields: list[str], rows: int, memory: int) -> Iterator[Any]:
        return iter(self.table.to_batches())
