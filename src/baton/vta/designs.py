"""What each published design of VTA executes of the instruction set."""

from typing import NamedTuple


class Design(NamedTuple):
    shifts: range  # The counts that its ALU tells apart. A negative one shifts left.
    multiplies: bool = False
    widens_loads: bool = False  # Whether it loads accumulators from values as narrow as the outputs.

    @property
    def shifts_by_any_element(self) -> bool:
        return 31 in self.shifts


_WHOLE = Design(range(-(2**15), 2**15), multiplies=True, widens_loads=True)
_XILINX = Design(range(-16, 16))  # It reads five bits of the count, with a sign.
_CHISEL = Design(range(-31, 32))
_DESIGNS = dict.fromkeys(("pynq", "ultra96", "zcu104"), _XILINX) | dict.fromkeys(("de10nano", "tsim"), _CHISEL)


def design_of(target: str) -> Design:
    """`target` is the TARGET of a hardware description."""
    return _DESIGNS.get(target, _WHOLE)
