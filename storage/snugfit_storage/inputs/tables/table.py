"""What every table format provides: named columns, read in batches of rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.columns import as_text, column_blocks
from snugfit_storage.inputs.files import digest, running_digest, stamp
from snugfit_storage.inputs.schema import listed
from snugfit_storage.inputs.source import PIECE, Column, Rows
from snugfit_storage.inputs.tables.spelling import plain_number, tidy
from snugfit_storage.store import Store
from snugfit_storage.store.checksums import as_bytes

MAX_TABLE_COLUMNS = 100_000
TEXT = "text"
PASS_BYTES = 8 * PIECE  # the least that a pass over some of the columns is given
SAMPLE_ROWS, SAMPLE_CELLS = 1000, 100_000


class Texts(NamedTuple):
    codes: np.ndarray  # positions in `distinct`
    distinct: list[str]

    @classmethod
    def of(cls, texts: Iterable[str]) -> Texts:
        seen: dict[str, int] = {}
        codes = [seen.setdefault(text, len(seen)) for text in texts]
        return cls(np.array(codes, np.intp), list(seen))


# An array holds numbers (NaN where empty), or with two axes one vector per row.
type Cells = Texts | Rows


def texts_of(cells: Cells) -> np.ndarray:
    if isinstance(cells, Texts):
        return np.array(cells.distinct, object)[cells.codes]
    if cells.ndim == 1:
        return as_text(cells)
    rows = cells if isinstance(cells, np.ndarray) else cells.toarray()
    return np.array(list(map(str, rows.tolist())), object)


def values_of(cells: Cells) -> np.ndarray:
    """Text or numbers. Of vectors only the shape is kept."""
    if isinstance(cells, Texts):
        return texts_of(cells)
    return cells if cells.ndim == 1 else np.broadcast_to(np.int8(0), cells.shape)


def blanked(cells: Cells, words: Collection[str]) -> Cells:
    """The cells, emptied where they hold one of the user's words for a gap."""
    if not words or (not isinstance(cells, Texts) and cells.ndim > 1):
        return cells
    marks = {str(word).strip().lower() for word in words}
    numbers = [value for value in map(plain_number, marks) if value is not None]
    if not isinstance(cells, Texts):
        return np.where(np.isin(cells, numbers), np.nan, cells)
    gaps = {t for t in cells.distinct if t.strip().lower() in marks or plain_number(t) in numbers}
    return Texts(cells.codes, ["" if text in gaps else text for text in cells.distinct])


def _checksum(cells: Cells) -> object:
    if isinstance(cells, Texts):
        return _checksum(cells.codes), cells.distinct
    parts = [cells] if isinstance(cells, np.ndarray) else [cells.data, cells.indices, cells.indptr]
    return [google_crc32c.value(as_bytes(part)) for part in parts]


class Block(NamedTuple):
    cells: list[Cells]
    place: Callable[[int], str]  # where a row of the block is, as its user would look for it

    @property
    def rows(self) -> int:
        first = self.cells[0]
        return (first.codes if isinstance(first, Texts) else first).shape[0]


class Table(ABC):
    name: str
    names: list[str]
    file: Store | None = None
    rows: int
    rows_are_exact: bool = True
    index: str | None = None  # the column that holds a pandas index
    first_of_index: list[str] | None = None  # of a pandas index that is stored as a range
    counters: Collection[str] = ()  # columns that number the rows of each part anew
    stored: Mapping[str, np.dtype] = {}  # the type of each column that is stored as numbers
    notes: Sequence[str] = ()  # on what was not read

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < 10:
            self.notes = [*self.notes, text]

    def fingerprint(self) -> str:
        """That of its file, or of its cells where it has none."""
        if self.file is not None:
            return stamp(self.file)
        cells = (b.cells[0] for name in self.names for b in self.blocks({name: None}, 0))
        return digest(self.names, running_digest(map(_checksum, cells)))

    @abstractmethod
    def blocks(self, wanted: Mapping[str, str | None], memory: int) -> Iterator[Block]:
        """The wanted columns, taking about `memory` beyond `reading_memory`. No block is empty.

        Each is wanted as TEXT, as it is stored (None), or as numbers with the given decimal sign.
        The last is only a hint, which lets text be parsed faster.
        """

    @abstractmethod
    def reading_memory(self, names: Sequence[str]) -> int:
        """What reading these columns together takes, however small the blocks."""

    def passes(self, names: Sequence[str], memory: int) -> list[list[str]]:
        """Groups of columns to read together. Only columnar formats gain from more than one."""
        return [list(names)]

    def place(self, row: int, first: int = 0) -> str:
        return f"{self.name}, row {first + row}"

    def block(self, cells: list[Cells], first: int) -> Block:
        return Block(cells, partial(self.place, first=first))

    def first_cells(self, names: Sequence[str], missing: Collection[str] = ()) -> dict[str, Any]:
        """As many rows whatever the format, so that each format gets the same roles."""
        count = max(20, min(SAMPLE_ROWS, SAMPLE_CELLS // len(self.names)))
        sample = {}
        for group in self.passes(list(dict.fromkeys(names)), PASS_BYTES):
            parts, held, rows = [], 0, 0
            for block in self.blocks(dict.fromkeys(group), 0):
                parts.append([values_of(blanked(c, missing))[: count - rows] for c in block.cells])
                held += sum(sum(map(len, c.distinct)) for c in block.cells if isinstance(c, Texts))
                if (rows := rows + block.rows) >= count or held > 8 * PIECE:
                    break
            if not parts:
                raise SnugfitError(f"{self.name} has a header but no rows. Check how it was made.")
            for name, pieces in zip(group, zip(*parts, strict=True), strict=True):
                vectors = [piece for piece in pieces if piece.ndim > 1]
                if not vectors and len({piece.dtype == object for piece in pieces}) > 1:
                    pieces = tuple(map(as_text, pieces))
                sample[name] = vectors[0] if vectors else np.concatenate(pieces)
        return sample

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.names:
            spellings.setdefault(name.casefold(), []).append(name)
        return spellings

    def find(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs from it in case."""
        close = self._spellings.get(tidy(name).casefold(), [])
        return tidy(name) if tidy(name) in close else close[0] if len(close) == 1 else None

    def column(self, name: Any) -> str:
        if (found := self.find(str(name))) is None:
            raise SnugfitError(
                f"{self.name} has no column '{name}'. It has {listed(self.names, 20)}."
            )
        return found


class Columns(Table):
    """Columns of one length that are stored apart, as those of AnnData's obs are."""

    def __init__(self, name: str, columns: Mapping[str, Column]) -> None:
        self.name, self.columns, self.names = name, columns, list(columns)
        self.rows = len(columns[self.names[0]])

    def reading_memory(self, names: Sequence[str]) -> int:
        return 8 * PIECE * len(names)

    def blocks(self, wanted: Mapping[str, str | None], memory: int) -> Iterator[Block]:
        *others, last = (self.columns[name] for name in wanted)
        for start, values in column_blocks(last):
            parts = [*(np.asarray(c.read(start, start + len(values))) for c in others), values]
            cells = [p if p.dtype.kind in "biuf" else Texts.of(as_text(p)) for p in parts]
            yield self.block(cells, start)


class Shards(Table):
    """The files of a folder as one table."""

    def __init__(self, name: str, parts: list[Table]) -> None:
        self.name, self.parts = name, [part for part in parts if part.rows] or parts
        first = self.parts[0]
        for part in self.parts:
            if different := set(part.names) ^ set(first.names):
                raise SnugfitError(
                    f"{part.name} and {first.name} differ in the columns "
                    f"{listed(sorted(different))}. Name only the parts of one table, as in "
                    "FOLDER/part*."
                )
        self.names, self.index = first.names, first.index
        self.rows, self.rows_are_exact = sum(part.rows for part in parts), first.rows_are_exact
        self.stored = {
            name: np.result_type(*{part.stored.get(name, np.float64) for part in self.parts})
            for name in first.stored
        }
        self.largest = max(self.parts, key=lambda part: part.reading_memory(self.names))
        if (index := self.index) and is_unnamed(index) and self.parts[1:]:
            own, other = (set(part.first_cells([index])[index]) for part in self.parts[:2])
            if own & other:  # as Dask numbers the rows of each CSV file that it reads
                self.index, self.counters = None, [index]

    def fingerprint(self) -> str:
        return running_digest(part.fingerprint() for part in self.parts)

    def reading_memory(self, names: Sequence[str]) -> int:
        return self.largest.reading_memory(names)

    def passes(self, names: Sequence[str], memory: int) -> list[list[str]]:
        return self.largest.passes(names, memory)

    def blocks(self, wanted: Mapping[str, str | None], memory: int) -> Iterator[Block]:
        for part in self.parts:
            yield from part.blocks(wanted, memory)
            for note in part.notes:
                self.note(note)


def is_unnamed(name: str) -> bool:
    """Whether pandas or Dask made the name up."""
    return name == "index" or name.startswith(("Unnamed: ", "__index_level_", "__null_dask_index"))


def check_width(table: str, columns: int) -> None:
    if not columns:
        raise SnugfitError(f"{table} has no columns. Check how it was made.")
    if columns > MAX_TABLE_COLUMNS:
        raise SnugfitError(
            f"{table} has {columns:,} columns, and the limit for a table is "
            f"{MAX_TABLE_COLUMNS:,}. Save it as an array, or with one list column."
        )


def unique_names(table: str, names: Iterable[Any]) -> list[str]:
    """Names without stray spaces, blanks or repeats, numbered as pandas would."""
    counts: Counter[str] = Counter()
    unique = []
    for position, given in enumerate(names):
        name = tidy(str(given)) or f"Unnamed: {position}"
        while counts[name]:
            counts[name] += 1
            name = f"{name}.{counts[name] - 1}"
        counts[name] += 1
        unique.append(name)
    check_width(table, len(unique))
    return unique
