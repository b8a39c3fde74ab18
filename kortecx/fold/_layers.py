"""An immutable mapping that is cheap to extend."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import TypeVar

V = TypeVar("V")


class Layers(Mapping[str, V]):
    """Dicts that are never changed, oldest first, each over twice the size of the next.

    Extending shares the large old layers and merges only the small new ones. Keys keep the order
    in which they first appeared.
    """

    __slots__ = ("_layers",)

    def __init__(self, layers: tuple[dict[str, V], ...] = ()) -> None:
        self._layers = layers

    def extended(self, changes: dict[str, V]) -> "Layers[V]":
        """This mapping with `changes`, which the caller gives up."""
        if not changes:
            return self
        layers = self._layers
        while layers and len(layers[-1]) <= 2 * len(changes):
            layers, changes = layers[:-1], layers[-1] | changes
        return Layers((*layers, changes))

    def find(self, key: str) -> V | None:
        for layer in reversed(self._layers):
            if key in layer:
                return layer[key]
        return None

    def _flat(self) -> dict[str, V]:
        # Whoever iterates pays for every key anyway, so the merged dict is kept.
        if len(layers := self._layers) != 1:
            merged: dict[str, V] = {}
            for layer in layers:
                merged |= layer
            self._layers = layers = (merged,)
        return layers[0]

    def __getitem__(self, key: str) -> V:
        if (value := self.find(key)) is None:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._flat())

    def __len__(self) -> int:
        return len(self._flat())

    def values(self) -> ValuesView[V]:
        return self._flat().values()

    def items(self) -> ItemsView[str, V]:
        return self._flat().items()

    def __repr__(self) -> str:
        return repr(self._flat())
