"""JSON Lines: one object to a line. Nested keys become columns such as `meta.size`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.columns import cell_text
from snugfit_storage.inputs.source import PIECE, TableOptions
from snugfit_storage.inputs.tables.arrow import ArrowTable
from snugfit_storage.inputs.text import Piece, pieces, utf8_chunks
from snugfit_storage.store import Store

PIECE_COPIES = 40


def _texts(record: dict[str, Any]) -> dict[str, Any]:
    return {k: _texts(v) if isinstance(v, dict) else cell_text(v) for k, v in record.items()}


class JsonLines(ArrowTable):
    """Its columns are the keys of the first megabyte, and any others that the options name."""

    rows_are_exact = False

    def __init__(self, file: Store, options: TableOptions, named: Sequence[str]) -> None:
        import pyarrow

        self.file, self.name, self.encoding, self.texts = file, str(file), options.encoding, None
        head = next(self._pieces(PIECE))
        table = self._parsed(head)
        # Text stays text, even where it looks like a date.
        is_text = (f for f in table.schema if str(f.type).startswith(("string", "timestamp")))
        texts = {field.name: pyarrow.string() for field in is_text if "." not in field.name}
        self.texts, schema = pyarrow.schema(texts), table.schema
        for name in dict.fromkeys(named):
            key = json.dumps(name, ensure_ascii=False).encode()
            if name not in schema.names and any(key in p.content for p in self._pieces(PIECE)):
                schema = schema.append(pyarrow.field(name, pyarrow.null()))
        self._describe(schema)
        self.stored = {}  # whole numbers here may be fractions further down
        self.rows = round(table.num_rows / head.share)
        self.line_bytes = max(map(len, head.content.splitlines()))

    def _pieces(self, size: int) -> Iterator[Piece]:
        return pieces(self.file, utf8_chunks(self.file, size, self.encoding))

    def _parsed(self, piece: Piece) -> Any:
        import pyarrow.json

        def parsed(content: bytes) -> Any:
            table = pyarrow.json.read_json(
                pyarrow.BufferReader(content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
                pyarrow.json.ParseOptions(explicit_schema=self.texts),
                memory_pool=pyarrow.system_memory_pool(),
            )
            while any(map(pyarrow.types.is_struct, table.schema.types)):
                table = table.flatten()
            return table

        try:
            return parsed(piece.content)
        except pyarrow.ArrowInvalid:  # NaN, or a key of mixed types: all values become text
            lines = enumerate(piece.content.splitlines(), piece.first_line)
            return parsed("\n".join(self._as_text(*line) for line in lines).encode())

    def _as_text(self, number: int, line: bytes) -> str:
        if not line.strip() or line.startswith((b"#", b"//", b"```")):
            return ""
        try:
            return json.dumps(_texts(json.loads(line)))
        except ValueError, AttributeError:
            raise SnugfitError(
                f"{self.name}, line {number}: not one whole JSON object. Mend it, if the file is "
                "not truncated."
            ) from None

    def reading_memory(self, names: Sequence[str]) -> int:
        return 16 * PIECE + PIECE_COPIES * (PIECE // 2 + self.line_bytes)

    def _batches(self, fields: list[str], rows: int, memory: int) -> Iterator[Any]:
        for piece in self._pieces(min(PIECE // 2 + memory // PIECE_COPIES, 2 * PIECE)):
            if piece.content.strip():
                table = self._parsed(piece)
                for key in set(table.schema.names).difference(self.fields.values()):
                    self.note(f"The key '{key}' is left out: the first rows lack it.")
                yield from table.to_batches()
