"""What a lowered function has to pass before it runs: that its symbols have values, and its reads stay inside."""

from collections.abc import Sequence

from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import ScheduleError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.loops.text import to_text
from baton.ir.te import rewriting
from baton.ir.te.tensor import Read
from baton.ir.te.variables import VSCALE, IterVar
from baton.te import bounds, statements
from baton.te.buffers import Buffer
from baton.te.statements import Allocate, For, PrimFunc, Stmt


def check_symbols(function: PrimFunc) -> None:
    given: set[Symbol] = {VSCALE}
    for param in function.params:
        given.update(*map(dims.symbols, param.shape if isinstance(param, Buffer) else [param]))
    used: set[Symbol] = set()
    for each in statements.descend(function.body):
        given.update(symbol for name in ("loop_var", "var") if isinstance(symbol := getattr(each, name, None), Symbol))
        sizes = each.buffer.shape if isinstance(each, Allocate) else [getattr(each, "extent", 0)]
        used.update(rewriting.symbols(*each.expressions), *map(dims.symbols, sizes))
    for symbol in sorted(used - given, key=str):
        if isinstance(symbol, IterVar):
            raise ScheduleError(f"a formula uses the axis {symbol}, which it neither has nor reduces over")
        raise ScheduleError(f"the kernel uses {symbol}, which is neither an argument nor in the shape of one")


def check_accesses(body: Stmt) -> None:
    """Refuse an access that is certain to leave its buffer: one with no guard, at an index linear in the counters."""
    stack = [body]
    while stack:
        each = stack.pop()
        for read in _unguarded(each.expressions):
            for index, size in zip(read.indices, read.tensor.shape, strict=True):
                ends = None if isinstance(index, Expr) else _ends(index)
                if ends and (dims.nonnegative(-1 - ends[0]) or dims.nonnegative(ends[1] - size)):
                    raise ScheduleError(
                        f"the kernel uses {read}, where {to_text(index)} runs from {ends[0]} to {ends[1]} "
                        f"on an axis of {size}; guard it with te.if_then_else"
                    )
        may_be_skipped = isinstance(each, For) and (bounds.moves(each.extent) or dims.nonnegative(-each.extent))
        if not may_be_skipped and not isinstance(each, statements.IfThenElse | statements.While):
            stack += each.children


def _unguarded(body: Sequence[Expr]) -> list[Read]:
    stack, seen = list(body), dict.fromkeys(body)
    while stack:
        node = stack.pop()
        for operand in [node.condition] if isinstance(node, loops.Branch) else rewriting.operands(node):
            if operand not in seen:
                stack.append(operand)
            seen[operand] = None
    return [node for node in seen if isinstance(node, Read)]


def _ends(index: Size) -> tuple[Size, Size] | None:
    """The lowest and the highest value of `index`, if it is linear in the counters."""
    if not all(
        isinstance(dims.coefficient(index, each), int) for each in dims.symbols(index) if each.extent is not None
    ):
        return None
    whole = bounds.span(index, ())
    return (whole.start, whole.start + whole.reach) if whole else None


def covers(shape: Sequence[Size], accesses: Sequence[Sequence[Size | Expr]]) -> bool:
    """Whether some access is known to reach every element: on each axis, its counters are the digits of the index."""

    def fills(access: Sequence[Size | Expr]) -> bool:
        used: list[Symbol] = []
        for index, size in zip(access, shape, strict=True):
            if isinstance(index, Expr):
                return False
            counters = [symbol for symbol in dims.symbols(index) if symbol.extent is not None]
            slopes = {symbol: dims.coefficient(index, symbol) for symbol in counters}
            reached: Size = 1
            rest = index
            for symbol in sorted(
                counters, key=lambda each: slope if isinstance(slope := slopes[each], int) else 1 << 62
            ):
                if (
                    (step := slopes[symbol]) is None
                    or not dims.nonnegative(step)
                    or not dims.nonnegative(reached - step)
                ):
                    return False
                reached, rest = reached + step * ((symbol.extent or 0) - 1), rest - step * symbol
            if not dims.nonnegative(-rest) or not dims.nonnegative(rest + reached - size):
                return False
            used += counters
        return len(used) == len(set(used))

    return any(map(fills, accesses))
