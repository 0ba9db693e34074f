"""The tree of named arrays that containers have in common."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.arrays.array import Array, Derived
from snugfit_storage.inputs.schema import listed


class Node:
    """A group of `children`, or with `opener` an array."""

    def __init__(
        self,
        name: object,
        children: Mapping[str, Node] = {},
        opener: Callable[[], Array] | None = None,
        attributes: Mapping[str, Any] = {},
    ) -> None:
        self.name, self.children, self.attributes = str(name), children, attributes
        self.opener, self.is_array = opener, opener is not None

    def keys(self) -> list[str]:
        return list(self.children)

    def get(self, key: str) -> Node | None:
        return self.children.get(key)

    def array(self) -> Array:
        if self.opener is None:
            raise SnugfitError(f"{self.name} is a group. Name one of: {listed(self.keys(), 20)}.")
        return self.opener()

    def __getitem__(self, key: str) -> Node:
        fields = (self.array().dtype.names or ()) if self.is_array else ()
        if key in fields:
            field = Derived(self.array(), operator.itemgetter(key))
            field.name = f"{self.name}/{key}"
            return Node(field.name, opener=lambda: field)
        if (child := self.get(key)) is None:
            keys = fields or self.keys()
            held = f"It holds {listed(keys, 20)}." if keys else "It has no members."
            raise SnugfitError(f"{self.name} has no member '{key}'. {held}")
        return child

    def descend(self, path: Sequence[str]) -> Node:
        return self[path[0]].descend(path[1:]) if path else self
