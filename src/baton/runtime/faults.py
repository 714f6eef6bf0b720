"""What native code reports when it meets a value that it cannot use."""

from baton.base.dims import Size
from baton.base.errors import InputError

# A saved file keeps a fault only as its text, so this wording is part of the format.
_OF_SIZE = " is out of range for an axis of size "


def out_of_range(index: object, size: Size) -> str:
    return f"index {index}{_OF_SIZE}{size}" if isinstance(size, int) else f"index {index} is out of range"


class Fault(InputError):
    """`text` is the fault as its step lists it, with `{}` for the `value`."""

    def __init__(self, message: str, value: int = 0, text: str = "") -> None:
        super().__init__(message)
        self.value, self.text = value, text

    @property
    def axis_size(self) -> int | None:
        """If the value is an index beyond an axis of a fixed size."""
        size = self.text.partition(_OF_SIZE)[2]
        return int(size) if size.isdecimal() else None
