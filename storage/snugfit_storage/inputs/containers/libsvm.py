"""LIBSVM text, parsed piece by piece with scikit-learn's reader."""

import io
import re
import sys
from collections.abc import Iterator
from typing import Any

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.arrays.copies import WRITER_BYTES
from snugfit_storage.inputs.arrays.matrices import check_matrix
from snugfit_storage.inputs.files import digest, stamp
from snugfit_storage.inputs.schema import Schema, feature_names
from snugfit_storage.inputs.source import PIECE, Advance, Batch, Input
from snugfit_storage.inputs.text import Piece, pieces, utf8_chunks
from snugfit_storage.store import Store

IMPORT_BYTES = 155_000_000  # scikit-learn, which brings pandas and Arrow where they are installed
PIECE_COPIES = 24
FIRST_ENTRY = re.compile(rb"^[ \t]*[-+\d.eE,]+([ \t]+qid:\d+)?[ \t]+\d+:[^\s,;:]+(\s|$)", re.M)
UNSEEN_SHARE = 0.01  # test files often hold a few indices that training files lack


def is_libsvm(head: bytes) -> bool:
    lines = [line for line in head.splitlines()[:50] if line.split()[1:] and line[:1] != b"#"]
    return bool(lines) and all(map(FIRST_ENTRY.match, lines[:2]))


class Libsvm(Input):
    shape_is_exact = False

    def __init__(self, file: Store, like: Schema | None) -> None:
        self.file, self.name, self.like = file, str(file), like
        head = next(self._pieces())
        lines, indices = head.content.splitlines(), re.findall(rb"\s(\d+):", head.content)
        width = like and (like.get("width") or len(feature_names(like)))
        self.shape = (round(len(lines) / head.share), width or max([1, *map(int, indices)]))
        self.values_per_row, self.line_bytes = len(indices) / len(lines), max(map(len, lines))
        self.staging_imports = IMPORT_BYTES if "sklearn" not in sys.modules else 10 * PIECE

    def _pieces(self) -> Iterator[Piece]:
        for piece in pieces(self.file, utf8_chunks(self.file, PIECE // 2)):
            yield piece._replace(content=re.sub(rb"#.*", b"", piece.content))

    def fingerprint(self) -> str:
        return digest(stamp(self.file), self.like)

    def staging_memory(self) -> int:
        return self.staging_imports + PIECE_COPIES * (PIECE // 2 + self.line_bytes) + WRITER_BYTES

    def staging_disk(self) -> int:
        return int(self.shape[0] * (12 * self.values_per_row + 16)) + 4 * PIECE

    def _first_index(self) -> int:
        """LIBSVM counts from 1, and scikit-learn from 0."""
        if self.like and "first_index" in self.like:
            return self.like["first_index"]
        contents = (piece.content for piece in self._pieces())
        return 0 if any(b" 0:" in content or b"\t0:" in content for content in contents) else 1

    def scan(self, scratch: Store, memory: int, advance: Advance) -> Iterator[Batch]:
        from scipy.sparse import csr_array

        first, width, entries, unseen = self._first_index(), 1, 0, 0
        for piece in self._pieces():
            rows, labels = self._parsed(piece, first)
            width, entries = max(width, rows.shape[1]), entries + rows.nnz
            check_matrix(self.name, (1, width), rows.dtype)
            if self.like:
                unseen += int((rows.indices >= self.shape[1]).sum())
                rows.resize(len(labels), self.shape[1])
            self.schema = self.like or {"width": width, "first_index": first}
            if len(labels):
                yield Batch(csr_array(rows), labels=labels)
                advance(len(labels))
        # Unless the run was fitted on LIBSVM text, only the width shows which index comes first.
        unproven = self.like and "first_index" not in self.like and width != self.shape[1]
        if unproven or unseen > UNSEEN_SHARE * entries:
            raise SnugfitError(
                f"{self.name} has {width:,} columns, but the run was fitted on {self.shape[1]:,}. "
                "Give it data with the same features."
            )

    def _parsed(self, piece: Piece, first: int) -> Any:
        from sklearn.datasets import load_svmlight_file

        def load(content: bytes) -> Any:
            return load_svmlight_file(io.BytesIO(content), zero_based=not first)

        lines = piece.content.splitlines()
        try:
            return load(b"\n".join(lines))
        except ValueError, OverflowError:
            for number, line in enumerate(lines, piece.first_line):
                try:
                    load(line)
                except (ValueError, OverflowError) as error:
                    raise SnugfitError(
                        f"{self.name}, line {number}: not 'label index:value ...' with rising "
                        f"indices ({str(error)[:80]}). Mend it, if the file is not truncated."
                    ) from None
            raise
