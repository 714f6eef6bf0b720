"""From the statements of a lowered schedule to the loop language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from baton.base import dims, dtypes
from baton.base.dims import Size, Symbol
from baton.base.errors import ScheduleError, UnsupportedError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te import rewriting
from baton.ir.te.kernel import KernelBuilder, Memory
from baton.ir.te.tensor import Call, Tensor
from baton.ir.te.variables import VSCALE
from baton.ops.binary import Divide
from baton.te import bounds, statements
from baton.te.buffers import Buffer, Pointer, Text
from baton.te.safety import check_accesses
from baton.te.statements import For, ForKind, IfThenElse, Stmt

_STACK_BYTES = 16 << 10  # LLVM keeps a small array on the stack in registers, if all its indices are constants.
_MOST_UNROLLED = 1024
_MOST_VECTORS = 16  # A longer vectorized loop stays a loop.
_ONE_FOR_ALL_LANES = (statements.Allocate, statements.Evaluate, statements.While, statements.Builtin)

Values = Mapping[Symbol, Size]


@dataclass(frozen=True)
class Outcall:
    """A call that the kernel makes by invoking `symbol`.

    Its words are an address for each argument but the strings, and the result; then the buffers' shapes and strides.
    """

    symbol: str
    call: Call


class Emitter:
    """Writes statements into `kernel`. `memory` has the place of each buffer that they do not allocate."""

    def __init__(self, kernel: KernelBuilder, memory: Mapping[Tensor, Memory]) -> None:
        self._kernel, self._memory = kernel, dict(memory)
        self._variables: dict[Expr, Expr] = {}
        self._known_guards: dict[Stmt, bool] = {}  # Guards that hold here, or that have been tried outside and may not.
        self.outcalls: list[Outcall] = []

    def run(self, body: Stmt) -> None:
        check_accesses(body)
        self._write(body, {VSCALE: self._kernel.target.vector_bytes // 16})

    def _value(self, expr: Expr, values: Values) -> Expr:
        return rewriting.substitute(expr, values, lambda buffer, at: self._memory[buffer](*at), self._machine_form)

    def _machine_form(self, node: Expr) -> Expr:
        if isinstance(node, Call | Pointer):
            raise UnsupportedError(f"{node} must be a statement, the whole value of a store, or an argument of a call")
        if not isinstance(node, loops.Apply):
            return self._variables.get(node, node)
        if node.operation == "add" and node.dtype in dtypes.FLOATS:
            for term, other in (node.args[::-1], node.args):
                if isinstance(term, loops.Apply) and term.operation == "mul":
                    return loops.fma(term.args[0], term.args[1], other)
        if node.operation in ("div", "rem") and node.dtype in dtypes.INTEGERS:
            return _safe_division(node.operation, *node.args)
        return loops.Apply(node.dtype, max(arg.lanes for arg in node.args), node.operation, node.args)

    def _write(self, each: Stmt, values: Values) -> None:
        kernel = self._kernel
        while isinstance(each, statements.Allocate):  # There are as many in a row as the schedule has stages.
            self._allocate(each.buffer, values)
            each = each.body
        match each:
            case statements.SeqStmt() | statements.AttrStmt():
                for part in each.children:
                    self._write(part, values)
            case For():
                self._loop(each, values)
            case IfThenElse() if self._known_guards.get(each):
                self._write(each.then_case, values)
            case IfThenElse():
                condition = self._value(each.condition, values)
                for holds in kernel.either(condition):
                    self._write(each.then_case if holds else each.else_case or statements.sequence([]), values)
            case statements.While():
                with kernel.while_(self._value(each.condition, values)):
                    self._write(each.body, values)
            case statements.LetStmt(var=Symbol(is_nonnegative=False) as symbol):
                kernel.emit(loops.Let(symbol, each.value))
                self._write(each.body, values)
            case statements.LetStmt(var=Symbol() as symbol):
                self._write(each.body, {**values, symbol: kernel.position(self._value(each.value, values))})
            case statements.LetStmt(var=loops.Var() as variable):
                self._variables[variable] = kernel.variable(self._value(each.value, values))
                self._write(each.body, values)
            case statements.BufferStore(value=value):
                result = self._call(value, values) if isinstance(value, Call) else self._value(value, values)
                at = [
                    self._value(i, values) if isinstance(i, Expr) else dims.substitute(i, values) for i in each.indices
                ]
                self._memory[each.buffer][at] = result
            case statements.Evaluate(value=Call() as call):
                self._call(call, values)
            case statements.Builtin():
                for tensor, buffer in each.inputs:
                    kernel.stored_as(tensor, self._memory[buffer])
                if 0 not in each.tensor.shape:
                    each.tensor.body.fill(kernel, self._memory[each.buffer])  # type: ignore[union-attr]

    def _allocate(self, buffer: Buffer, values: Values) -> None:
        shape = [dims.maximum(dims.substitute(size, values), 0) for size in buffer.shape]
        size = dims.product(shape) * dtypes.itemsize(buffer.dtype)
        if bounds.moves(size):
            raise ScheduleError(f"the shape of {buffer.name} changes from one iteration of a loop to the next")
        stack = isinstance(size, int) and size <= _STACK_BYTES
        self._memory[buffer] = self._kernel.scratch(shape, buffer.dtype, stack=stack)

    def _loop(self, loop: For, values: Values) -> None:
        kernel, extent = self._kernel, dims.substitute(loop.extent, values)
        if loop.kind == ForKind.VECTORIZED and self._vectorize(loop, extent, values):
            return
        iterations: Any = kernel.loop(extent)
        if loop.kind == ForKind.PARALLEL:
            work = dims.substitute(_work(loop.body), values)
            iterations = (i for (i,) in kernel.parallel([dims.maximum(extent, 0)], work))
        elif loop.kind == ForKind.UNROLLED and isinstance(extent, int) and extent <= _MOST_UNROLLED:
            iterations = range(extent)
        for iteration in iterations:
            self._iteration(loop, {**values, loop.loop_var: iteration})

    def _iteration(self, loop: For, values: Values) -> None:
        """An iteration that is clear of every ragged end gets a copy of the body with no guards."""
        inside, margins = list(statements.descend(loop.body)), dict[Stmt, Size]()
        inner = {each.loop_var for each in inside if isinstance(each, For)}
        for each in inside:
            if (
                isinstance(each, IfThenElse)
                and isinstance(each.condition, loops.NonNegative)
                and each not in self._known_guards
            ):
                named = dims.symbols(each.condition.value)
                if loop.loop_var in named and not named.isdisjoint(inner):
                    margin = dims.substitute(each.condition.value, values)
                    if worst := bounds.span(margin, dims.symbols(margin) - inner):
                        margins[each] = dims.substitute(worst.start, values)
        before, clear = self._known_guards, loops.const(True, "bool")
        margins = {each: margin for each, margin in margins.items() if not dims.nonnegative(-1 - margin)}
        for margin in dict.fromkeys(margins.values()):
            clear &= loops.less(-1, margin)
        for is_clear in self._kernel.either(clear):
            self._known_guards = before | dict.fromkeys(margins, is_clear)
            self._write(loop.body, values)
        self._known_guards = before

    def _vectorize(self, loop: For, extent: Size, values: Values) -> bool:
        """Write `loop` in vectors, unless its lanes would have to go separate ways. A ragged end makes it shorter."""
        kernel, counter, body = self._kernel, loop.loop_var, loop.body
        first: Size = 0
        stop = extent
        while isinstance(body, IfThenElse) and body.else_case is None and isinstance(body.condition, loops.NonNegative):
            slope = dims.coefficient(margin := dims.substitute(body.condition.value, values), counter)
            if self._known_guards.get(body):
                body = body.then_case
                continue
            if not isinstance(slope, int) or not slope:
                break
            rest, body = margin - slope * counter, body.then_case
            if slope < 0:
                stop = dims.minimum(stop, rest // -slope + 1)
            else:
                first = dims.maximum(first, dims.ceildiv(-rest, slope))
        inside = list(statements.descend(body))
        if not all(self._known_guards.get(each) or _suits_vectors(each, counter) for each in inside):
            return False
        stored = [each.buffer.dtype for each in inside if isinstance(each, statements.BufferStore)]
        lanes = min(map(kernel.target.lanes, stored), default=2)
        if lanes == 1:  # The target has no vectors.
            return False
        if isinstance(extent, int):
            lanes = min(lanes, max(1 << (extent - 1).bit_length(), 2))
        count = dims.maximum(stop - first, 0)
        for is_whole in kernel.either(loops.less(extent - 1, count)) if isinstance(extent, int) else [False]:
            start, length = (0, dims.maximum(extent, 0)) if is_whole else (first, count)
            for iteration in kernel.vectors(length, lanes, _MOST_VECTORS):
                self._write(body, {**values, counter: start + iteration})
        return True

    def _call(self, call: Call, values: Values) -> Expr:
        kernel, addresses, sizes = self._kernel, [], list[Size]()

        def address(memory: Tensor, offset: Size = 0) -> tuple[loops.Buffer, Size]:
            buffer, _ = kernel.address(memory, [0] * memory.ndim)
            return buffer, dims.substitute(offset, values) * dtypes.itemsize(buffer.dtype)

        for arg in call.args:
            if isinstance(arg, Buffer):
                addresses.append(address(self._memory[arg.base or arg], arg.elem_offset))
                sizes += (dims.substitute(size, values) for size in arg.shape + arg.strides)
            elif isinstance(arg, Pointer):
                addresses.append(address(self._memory[arg.buffer], arg.offset))
            elif not isinstance(arg, Text):
                (cell := kernel.scratch((), arg.dtype, stack=True))[()] = self._value(arg, values)
                addresses.append(address(cell))
        result = kernel.scratch((), call.dtype if call.dtype in dtypes.ALL else "int64", stack=True)
        self.outcalls.append(outcall := Outcall(f"baton_outcall_{len(self.outcalls)}", call))
        kernel.emit(loops.Invoke(outcall.symbol, (*addresses, address(result)), tuple(sizes), 0))
        return result[()]


def _safe_division(operation: str, a: Expr, b: Expr) -> Expr:
    """A CPU traps on a divisor of 0, and on the lowest number over -1."""
    if isinstance(b, loops.Const) and b.value > 0:
        return loops.apply(operation, a, b)
    quotient, remainder = Divide().truncating(a, b)
    return quotient if operation == "div" else remainder


def _suits_vectors(each: Stmt, counter: Symbol) -> bool:
    """Whether all lanes can go through `each` together."""
    match each:
        case For():
            return each.kind in (ForKind.SERIAL, ForKind.UNROLLED) and counter not in dims.symbols(each.extent)
        case IfThenElse():
            has_data = any(isinstance(node, loops.Var) for node in rewriting.walk(each.condition))
            return (
                counter not in rewriting.symbols(each.condition)
                and not has_data
                and not rewriting.reads(each.condition)
            )
        case statements.BufferStore():
            sizes: Sequence[Any] = each.indices
            if isinstance(each.value, Call) or any(isinstance(index, Expr) for index in sizes):
                return False
            return any(counter in dims.symbols(index) for index in sizes)
        case statements.LetStmt():
            return isinstance(each.var, loops.Var)
    return not isinstance(each, _ONE_FOR_ALL_LANES)


def _work(each: Stmt) -> Size:
    """Roughly how many operations it takes. What cannot be told is taken to be much."""
    own = sum(1 for _ in rewriting.walk(*each.expressions))
    inner = own + sum(map(_work, each.children))
    if isinstance(each, For) and not bounds.moves(each.extent):
        return inner * dims.maximum(each.extent // (8 if each.kind == ForKind.VECTORIZED else 1), 1)
    return inner + (1 << 20 if isinstance(each, For | statements.While | statements.Evaluate) else 0)
