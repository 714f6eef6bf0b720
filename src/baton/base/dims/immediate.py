"""Fixed sizes as Relay programs expect to find them."""

from functools import lru_cache
from typing import Self


class IntImm(int):
    """A whole number that also answers to `.value` and `.dtype`, as the sizes in TVM's shapes and attributes do."""

    dtype: str

    def __new__(cls, dtype: str, value: int, span: object = None) -> Self:
        number = super().__new__(cls, value)
        number.dtype = dtype
        return number

    def __getnewargs__(self) -> tuple[str, int]:  # type: ignore[override]
        return self.dtype, int(self)

    @property
    def value(self) -> int:
        return int(self)


@lru_cache(maxsize=4096)
def immediate(value: int) -> IntImm:
    return IntImm("int32" if -(2**31) <= value < 2**31 else "int64", value)
