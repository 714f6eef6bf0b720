"""What every importer says of a model that it cannot take."""

from collections.abc import Mapping, Sequence

from baton.base.errors import UnsupportedError


def unknown_operators(source: str, users: Mapping[str, Sequence[str]], noun: str = "node") -> UnsupportedError:
    """One error for all of them. `users` has the names of each operator's nodes."""
    lines = [
        f"  {name}, in {noun} {first!r}" + (f" and {len(more)} more" if more else "")
        for name, (first, *more) in sorted(users.items())
    ]
    return UnsupportedError("\n".join([f"{source} uses operators that are not supported:", *lines]))


def depends_on_data(role: str) -> UnsupportedError:
    return UnsupportedError(f"its {role} depends on the values of the inputs, and must follow from their shapes")
