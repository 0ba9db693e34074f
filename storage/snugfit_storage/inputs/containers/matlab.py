"""MATLAB 5 files, which cannot be streamed: SciPy loads their variables whole."""

import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, Literal

import numpy as np

from snugfit_storage.inputs.arrays.array import in_memory
from snugfit_storage.inputs.containers.nodes import Node
from snugfit_storage.inputs.source import Afford
from snugfit_storage.store import Store

COMPRESSED = 15
LOADING_COPIES = 3


def matlab_node(file: Store, member: Sequence[str], afford: Afford) -> Node:
    from scipy.io import loadmat, whosmat

    with file.open() as stream:
        sizes = dict(zip([name for name, *_ in whosmat(stream)], _sizes(stream), strict=False))
        names = [name for name in member[:1] if name in sizes] or list(sizes)
        afford(LOADING_COPIES * sum(sizes[name] for name in names), f"loading {file} whole")
        variables = loadmat(stream, variable_names=names, simplify_cells=True, spmatrix=False)
    return _node(str(file), {name: variables[name] for name in names})


def _sizes(stream: IO[bytes]) -> Iterator[int]:
    """The bytes of each variable once decompressed, from the tag in front of it."""
    stream.seek(126)
    order: Literal["little", "big"] = "little" if stream.read(2) == b"IM" else "big"
    while tag := stream.read(8):
        following = stream.tell() + int.from_bytes(tag[4:], order)
        if int.from_bytes(tag[:4], order) == COMPRESSED:
            tag = zlib.decompressobj().decompress(stream.read(4096), 8)
        yield int.from_bytes(tag[4:], order)
        stream.seek(following)


def _node(name: str, value: Any) -> Node:
    attributes = {}
    if hasattr(value, "tocsc"):
        attributes, value = {"encoding-type": "csc_matrix", "shape": value.shape}, value.tocsc()
        value = {"data": value.data, "indices": value.indices, "indptr": value.indptr}
    if isinstance(value, dict):
        children = {key: _node(f"{name}/{key}", item) for key, item in value.items()}
        return Node(name, children, attributes=attributes)
    return Node(name, opener=lambda: in_memory(name, np.asarray(value)))
