"""Matrix Market text and 10x Genomics folders, parsed piece by piece with SciPy's reader."""

import io
import itertools
import re
from collections.abc import Iterator

import numpy as np

from snugfit_storage.errors import DamagedError, SnugfitError
from snugfit_storage.inputs.arrays.array import in_memory
from snugfit_storage.inputs.arrays.column import ArrayColumn
from snugfit_storage.inputs.arrays.copies import WRITER_BYTES, Appender, Checked
from snugfit_storage.inputs.arrays.csc_coo import ENTRY_BYTES, Scattered
from snugfit_storage.inputs.arrays.matrices import Csr, Matrix, check_matrix
from snugfit_storage.inputs.files import digest, reading, stamp
from snugfit_storage.inputs.schema import named_columns
from snugfit_storage.inputs.source import PIECE, Advance, Batch
from snugfit_storage.inputs.text import Piece, count_of, pieces, utf8_chunks
from snugfit_storage.store import Store

HEADER = re.compile(rb"(%%MatrixMarket.*\n)(?:%.*\n|\s*\n)*([\d \t\r]+)\n", re.IGNORECASE)


def _pieces(file: Store) -> Iterator[Piece]:
    return pieces(file, utf8_chunks(file, PIECE))


def _beside(matrix: Store, *stems: str) -> np.ndarray | None:
    """The first column of the list that 10x Genomics writes beside a matrix."""
    folder, name = matrix.parent_and_name()
    prefix, is_named, _ = name.partition("matrix.mtx")
    for stem, ending in itertools.product(stems if is_named else (), (".tsv.gz", ".tsv")):
        if (file := folder / f"{prefix}{stem}{ending}").is_object():
            lines = (line for piece in _pieces(file) for line in piece.content.splitlines())
            return np.array([line.partition(b"\t")[0] for line in lines if line])
    return None


class MatrixMarket(Matrix):
    def __init__(self, file: Store) -> None:
        import scipy.io  # noqa: F401 - its import belongs to the cost of opening

        self.file, self.name = file, str(file)
        if not (header := HEADER.match(next(_pieces(file)).content)):
            raise DamagedError(f"{file} has no line of sizes. Write it again.")
        self.banner, self.start, sizes = (
            header[1].lower().replace(b"matrixmarket", b"MatrixMarket"),
            header.end(),
            header[2].split(),
        )
        self.sizes, self.is_dense = (int(sizes[0]), int(sizes[1])), len(sizes) == 2
        self.entries = self.sizes[0] * self.sizes[1] if self.is_dense else int(sizes[2])
        if self.is_dense and b"general" not in self.banner:
            raise SnugfitError(f"{file} holds half of a symmetric array. Save it whole.")
        cells, genes = _beside(file, "barcodes"), _beside(file, "features", "genes")
        self.transposed = cells is not None  # genes × cells
        self.shape = self.stored_shape = self.sizes[::-1] if self.transposed else self.sizes
        self.dtype = np.dtype(complex if b"complex" in self.banner else float)
        check_matrix(self.name, self.shape, self.dtype)
        self.values_per_row = self.entries / self.shape[0]
        if cells is not None:
            ids = ArrayColumn(in_memory(f"The barcodes of {file}", cells))
            self.annotate(
                ids, None, None if genes is None else named_columns(map(bytes.decode, genes))
            )

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), stamp(self.file))

    def staging_memory(self) -> int:
        sorting = ENTRY_BYTES * max(self.stored_shape[1], int(self.entries ** (2 / 3)))
        return WRITER_BYTES + 36 * PIECE + 16 * self.shape[0] + sorting

    def staging_disk(self) -> int:
        return self.entries * (48 if b"general" in self.banner else 96) + self._column_disk()

    def _entries(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Rows, columns and values. SciPy gets each piece behind a header of its own."""
        from scipy.io import mmread

        done = 0
        for piece in _pieces(self.file):
            if not (body := piece.content[self.start if piece.first_line == 1 else 0 :].strip()):
                continue
            count = count_of(b"\n", body) + 1
            sizes = b"%d 1" % count if self.is_dense else b"%d %d %d" % (*self.sizes, count)
            with reading(self.name):
                text = io.BytesIO(b"".join([self.banner, sizes, b"\n", body, b"\n"]))
                part = mmread(text, spmatrix=False)
                del text
            if self.is_dense:
                places, values = np.divmod(np.arange(done, done + count), self.sizes[0])[::-1], part
            else:
                places, values = (part.row, part.col), part.data
            done += count
            yield *(places[::-1] if self.transposed else places), values.ravel().astype(float)
        if done != self.entries:
            raise DamagedError(
                f"{self.name} is truncated: it has {done:,} of {self.entries:,} entries."
            )

    def scan(self, scratch: Store, memory: int, advance: Advance) -> Iterator[Batch]:
        spills: list[Appender] = []
        pointers, last = np.zeros(self.shape[0] + 1, np.int64), 0  # -1 once rows are out of order
        for parts in self._entries():
            spills = spills or [
                Appender(scratch / str(i), p, PIECE // 2) for i, p in enumerate(parts)
            ]
            for spill, part in zip(spills, parts, strict=True):
                spill.append(part)
            if last >= 0 and np.diff(parts[0], prepend=last).min() >= 0:
                counts = np.bincount(parts[0] - last)
                pointers[last + 1 : last + 1 + len(counts)] += counts
                last = int(parts[0][-1])
            else:
                last = -1
        if not spills:
            raise SnugfitError(f"{self.name} holds only zeros. Check how it was written.")
        rows, columns, data = (Checked(spill.finish()) for spill in spills)
        matrix: Matrix = Scattered(self.name, self.stored_shape, data, rows, columns, False)
        if last >= 0:
            indptr = in_memory(self.name, pointers.cumsum())
            matrix = Csr(self.name, self.stored_shape, data, columns, indptr)
        matrix.annotate(self.ids, None, None).positions = self.positions
        for batch in matrix.scan(
            scratch / "sorted", memory - 16 * (PIECE + self.shape[0]), advance
        ):
            batch.values.sum_duplicates()  # type: ignore[union-attr]
            yield batch
