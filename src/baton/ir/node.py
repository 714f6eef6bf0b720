"""What all parts of a program have in common, and the attributes that functions and modules carry."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from baton.base.dims import immediate


class Node:
    def same_as(self, other: object) -> bool:
        return self is other

    def astext(self, show_meta_data: bool = True, annotate: Callable[[Any], str] | None = None) -> str:
        """Relay text that `relay.parse` reads back. Tensor constants are in it only with `show_meta_data`."""
        from baton.ir.printer import astext

        return astext(self, show_meta_data, annotate)


class Serializable(Node):
    """Pickled and deep-copied as its JSON, since following its fields would recurse as deep as the graph."""

    def __reduce__(self) -> tuple[Any, ...]:
        from baton.ir.expr import Op
        from baton.ir.table import writer

        # Unpickling the class of one operator imports the package that registers them all.
        return _unpickled, (Op.get("add").definition if Op.registry else None, writer.to_json(self))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def _unpickled(operator: object, text: str) -> Any:
    from baton.ir.table import reader

    return reader.from_json(text)


class DictAttrs(Node, Mapping[str, Any]):
    """An immutable mapping whose entries can also be read as attributes."""

    def __init__(self, entries: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        self._entries = {
            name: immediate(value) if type(value) is int else value for name, value in dict(entries or {}).items()
        }

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_entries", ()):
            raise AttributeError(f"there is no attribute named {name!r}")
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)
