"""Text files, compressed or not, as UTF-8 in pieces of whole lines."""

import codecs
import importlib
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import numpy as np

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.files import reading
from snugfit_storage.store import Store

MAX_LINE_BYTES = 16_000_000
TAIL_BYTES = 4096  # the last piece has at least these, so that a footer is not cut
COMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"BZh9": "bz2",
    b"\xfd7zXZ": "lzma",
    b"(\xb5/\xfd": "compression.zstd",
}
Chunks = Iterator[tuple[bytes, float]]  # each with the share of the file that has been read


class Piece(NamedTuple):
    content: bytes
    first_line: int
    share: float  # of the file, read so far
    last: bool


def decompressed(file: IO[bytes]) -> IO[bytes]:
    head = file.read(10)
    file.seek(0)
    head = b"BZh9" if head[:3] + head[4:] == b"BZh1AY&SY" else head  # of any level
    modules = [module for signature, module in COMPRESSORS.items() if head.startswith(signature)]
    return importlib.import_module(modules[0]).open(file, "rb") if modules else file


def _encoding_of(chunk: bytes) -> str:
    from bs4.dammit import UnicodeDammit

    end = chunk.rfind(b"\n") % len(chunk) if len(chunk) > TAIL_BYTES else len(chunk)
    lines = chunk[: end + end % 2]  # so that no character is cut
    return str(UnicodeDammit(lines, user_encodings=["utf-8", "cp1252"]).original_encoding)


def utf8_chunks(store: Store, size: int, encoding: str | None = None) -> Chunks:
    """All encodings agree on ASCII, so the first chunk that is not decides."""
    with reading(store), store.open() as file:
        stream, stored, decoder = decompressed(file), next(store.files())[1].size, None
        while chunk := stream.read(size):
            if decoder is None and (encoding or not chunk.isascii()):
                encoding = encoding or _encoding_of(chunk)
                decoder = codecs.getincrementaldecoder(encoding)()
            try:
                chunk = decoder.decode(chunk).removeprefix("\ufeff").encode() if decoder else chunk
            except UnicodeError:
                raise SnugfitError(
                    f"{store} is not {encoding} text throughout. Name its encoding with "
                    "--encoding, or save it as UTF-8."
                ) from None
            yield chunk, file.tell() / stored


def count_of(byte: bytes, content: bytes | memoryview) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(byte)))


def last_line_end(content: bytes, stop: int) -> int:
    end = content.rfind(b"\n", 0, stop)
    return max(end, content.rfind(b"\r", end + 1, stop - 1)) + 1  # a last CR may be half a CRLF


def pieces(
    name: object, chunks: Chunks, cut: Callable[[bytes, int], int] = last_line_end
) -> Iterator[Piece]:
    (content, share), line = next(chunks, (b"", 1.0)), 1
    for following, next_share in chunks:
        end = cut(content, len(content) - TAIL_BYTES) if len(content) > TAIL_BYTES else 0
        if not end and len(content) > MAX_LINE_BYTES:
            raise SnugfitError(
                f"{name}, line {line}: longer than the limit of {MAX_LINE_BYTES // 10**6} MB. "
                "Look for a quote that is not closed, or save the data as an array."
            )
        if whole := content[:end]:
            yield Piece(whole, line, share * end / len(content), False)
            line += count_of(b"\n", whole) or count_of(b"\r", whole)
        content, share = content[end:] + following, next_share
    yield Piece(content, line, 1.0, True)
