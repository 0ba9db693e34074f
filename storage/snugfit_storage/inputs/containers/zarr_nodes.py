"""Zarr stores, formats 2 and 3.

Zarr decodes the chunks. Those that need no decoding are read here by byte range, and zstd and gzip
can be streamed, so that no chunk has to fit the budget.
"""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from snugfit_storage.errors import DamagedError, SnugfitError
from snugfit_storage.inputs.arrays.array import Array, Derived, Index, Reopened, from_bfloat16
from snugfit_storage.inputs.arrays.copies import COPY_MARK, Checked
from snugfit_storage.inputs.arrays.tiles import Tiles
from snugfit_storage.inputs.containers.nodes import Node
from snugfit_storage.inputs.files import reading, stamp
from snugfit_storage.store import MemoryStore, Store
from snugfit_storage.store.rowarray import RowArray

MARKERS = ("zarr.json", ".zarray", ".zgroup")
FIELDS = {"zarr_format", "node_type", "attributes", "consolidated_metadata", "shape", "data_type"}
FIELDS |= {"chunk_grid", "chunk_key_encoding", "codecs", "fill_value", "dimension_names"}
FIELDS |= {"storage_transformers"}
LOST_ROWS = 100  # so many rows of nothing but the fill value are taken for a loss


def is_zarr(store: Store) -> bool:
    return any((store / marker).is_object() for marker in MARKERS)


class ZarrNode(Node):
    def __init__(self, store: Store, checked: bool = False) -> None:
        self.store, self.metadata = store, _document(store, "zarr.json")
        for field, value in self.metadata.items():
            if field not in FIELDS and not (
                isinstance(value, dict) and value.get("must_understand") is False
            ):
                raise SnugfitError(f"{store} needs the Zarr extension '{field}'. Write it without.")
        self.metadata = self.metadata or _document(store, ".zarray")
        attributes = self.metadata.get("attributes") or _document(store, ".zattrs")
        if "_ARRAY_DIMENSIONS" in attributes:  # xarray's mark of a gap, in format 2
            attributes["_FillValue"] = self.metadata.get("fill_value")
        super().__init__(store, attributes=attributes)
        self.is_array, self.checked = "shape" in self.metadata, checked or COPY_MARK in attributes

    def keys(self) -> list[str]:
        names = [] if self.is_array else sorted(self.store.names())
        return [name for name in names if is_zarr(self.store / name)]

    def get(self, key: str) -> ZarrNode | None:
        child = ZarrNode(self.store / key, self.checked)
        return child if child.metadata or _document(child.store, ".zgroup") else None

    def array(self) -> Array:
        if not self.is_array:
            return super().array()
        with reading(self.name):
            if self.checked and self.metadata["codecs"][-1]["name"] == "crc32c":
                return Checked(RowArray.open(self.store))
            metadata, key = self.metadata, "dtype" if "dtype" in self.metadata else "data_type"
            if is_bfloat := metadata[key] == "bfloat16":
                metadata = metadata | {key: "<u2" if key == "dtype" else "uint16", "fill_value": 0}
            tiles, compressor = _tiles(self.store, metadata)
            streams = tiles if compressor in ("zstd", "gzip") else None
            array = tiles if tiles and not compressor else ZarrArray(self.store, metadata, streams)
            return Derived(array, from_bfloat16) if is_bfloat else array


def _document(store: Store, key: str) -> dict[str, Any]:
    with reading(store / key):
        return dict(json.loads(store.read_if_there(key) or b"{}"))


def _tiles(store: Store, metadata: dict[str, Any]) -> tuple[Tiles | None, str | None]:
    """The layout, if the chunks are numbers under at most one compressor, and that compressor."""
    shape, fill = tuple(metadata["shape"]), metadata.get("fill_value") or 0
    if metadata["zarr_format"] == 2:
        simple = not metadata.get("filters") and isinstance(metadata["dtype"], str)
        dtype, chunks, fortran = metadata["dtype"], metadata["chunks"], metadata["order"] == "F"
        key = (metadata.get("dimension_separator") or ".").join(["{}"] * len(shape))
        compressor = (metadata["compressor"] or {}).get("id")
    else:
        (serialiser, *rest), encoding = metadata["codecs"], metadata["chunk_key_encoding"]
        names = serialiser["name"], encoding["name"], metadata["chunk_grid"]["name"]
        dtype, fortran, compressor = (
            str(metadata["data_type"]),
            False,
            rest[0]["name"] if rest else None,
        )
        simple = names == ("bytes", "default", "regular") and dtype in np.sctypeDict
        simple &= serialiser.get("configuration", {}).get("endian") != "big"
        simple &= not (rest[1:] or metadata.get("storage_transformers"))
        chunks = metadata["chunk_grid"]["configuration"].get("chunk_shape")
        key = (
            encoding.get("configuration", {})
            .get("separator", "/")
            .join(["c", *["{}"] * len(shape)])
        )
    fill = math.nan if fill == "NaN" else fill
    if not (simple and shape and isinstance(fill, int | float) and np.dtype(dtype).kind in "biuf"):
        return None, None
    layout = str(store), shape, np.dtype(dtype), tuple(chunks), store, key, 0, fortran, fill
    return ZarrTiles(*layout), compressor


def _absent_chunks(array: Array, store: Store, chunks: Index) -> list[str]:
    """Zarr omits chunks that hold only the fill value, and so cannot tell them from lost ones."""
    if str(store).startswith("http"):  # which cannot be listed
        return []
    keys = (re.fullmatch(r"(?:c[./])?(\d+)([./]\d+)*", key) for key, _ in store.files())
    bands = Counter(int(key[1]) for key in keys if key)
    counts = [-(-size // chunk) for size, chunk in zip(array.shape, chunks, strict=True)]
    lost = [band * chunks[0] for band in range(counts[0]) if band not in bands]
    if lost and min(chunks[0], len(array) - lost[0]) >= LOST_ROWS:
        raise DamagedError(
            f"{store} lacks the chunks from entry {lost[0]:,} on, as an interrupted copy would. "
            "Copy it again, or if those rows are really blank, write it with write_empty_chunks."
        )
    absent = math.prod(counts) - bands.total()
    return (
        [f"{absent:,} chunks of {store} are absent, and read as its fill value."]
        if absent > 0
        else []
    )


@dataclass(eq=False)
class ZarrTiles(Tiles):
    def absent_chunks(self) -> list[str]:
        return _absent_chunks(self, self.store, self.chunks)


class ZarrArray(Reopened):
    def __init__(self, store: Store, metadata: dict[str, Any], streams: Tiles | None) -> None:
        super().__init__(str(store), partial(_open_array, store, metadata))
        self.store, self.streams, self.portable = store, streams, not isinstance(store, MemoryStore)

    def fingerprint(self) -> str:
        return stamp(self.store)

    def absent_chunks(self) -> list[str]:
        return _absent_chunks(self, self.store, self.array.shards or self.chunks)

    def unpacking_bytes(self) -> int:
        whole = super().unpacking_bytes()
        return min(whole, self.streams.unpacking_bytes()) if self.streams else whole


def _open_array(store: Store, metadata: dict[str, Any]) -> Any:
    import asyncio

    import zarr

    def fetch(key: str, wanted: Any) -> bytes | None:
        """Through our store, which takes no failure for absence. Shards are read in ranges."""
        content = store.read_if_there(key) if wanted is None else None
        if wanted is not None and (stat := (store / key).stat()):
            start = stat.size - wanted.suffix if hasattr(wanted, "suffix") else wanted.start
            part = memoryview(bytearray(getattr(wanted, "end", stat.size) - start))
            content = bytes(part[: store.read_into(key, start, part)])
        if content is None and not is_zarr(store):
            raise DamagedError(f"{store} has gone, or this machine cannot see it.")
        return content

    class Fetching(zarr.storage.MemoryStore):
        async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
            content = await asyncio.to_thread(fetch, key, byte_range)
            return None if content is None else prototype.buffer.from_bytes(content)

    return zarr.Array.from_dict(zarr.storage.StorePath(Fetching(read_only=True)), dict(metadata))
