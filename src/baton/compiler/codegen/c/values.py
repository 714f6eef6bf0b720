"""C for expressions. One that is shared or long gets a name, and the rest are written in place."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from baton.base import dtypes
from baton.base.dims import Size
from baton.base.dtypes import HALVES, memory_dtype
from baton.compiler.codegen.c import arithmetic, blocks, dsp
from baton.compiler.codegen.c.blocks import Block, Line, Nest
from baton.compiler.codegen.c.helium import Vectors
from baton.compiler.codegen.c.lanes import is_word
from baton.compiler.codegen.c.sizes import SizeWriter
from baton.compiler.codegen.c.support import Support
from baton.compiler.codegen.c.text import Operand, call, literal, suffix, value_type
from baton.ir import loops
from baton.ir.loops import Buffer, Expr, Var, elementary
from baton.ir.loops.dsp import DEFINITIONS

CULPRIT = "culprit"  # Where a kernel leaves the value that made it fail.
_LONGEST = 64  # Characters of an expression that stays inside another.
_CLOCK = """\
#ifdef BATON_CLOCK
    return (int64_t)BATON_CLOCK();
#else
    static int64_t readings; /* It only seeds random numbers, so it need not tell the time. */
    return ++readings;
#endif"""


class Values:
    """Computes values at the end of the innermost open block, given the names of the buffers and variables."""

    def __init__(self, support: Support, body: Block) -> None:
        self._support, self.sizes = support, SizeWriter(support, body)
        self._vectors = Vectors(support, self._apply)
        self.buffers: dict[Buffer, str] = {}
        self.variables: dict[Var, Operand] = {}
        self.faults: list[str] = []  # A kernel that returns the status `n` means `faults[n - 1]`.
        self._done: dict[Expr, Operand] = {}
        self._uses: Counter[Expr] = Counter()

    def evaluate(self, root: Expr) -> Operand:
        """The value in a new statement: memory or a variable may have changed since the last."""
        self._done, self._uses = {}, Counter([root])
        waiting = [root]
        while waiting:
            for child in _children(waiting.pop()):
                self._uses[child] += 1
                waiting += [child] * (self._uses[child] == 1)
        return self._compute(root)

    def element(self, buffer: Buffer, offset: Size) -> str:
        return f"{self.buffers[buffer]}[{self.sizes[offset]}]"

    def store(self, store: loops.Store) -> str:
        value, dtype = self.evaluate(store.value), store.buffer.dtype
        if store.lanes == 1:
            return f"{self.element(store.buffer, store.offset)} = {self._to_memory(value)};"
        if store.value.lanes == 1:
            return dsp.store_word(self._support, dtype, self.element(store.buffer, store.offset), value)
        return self._vectors.store(dtype, self.element(store.buffer, store.offset), value)

    def _to_memory(self, x: Operand) -> Operand:
        if x.dtype not in HALVES:
            return arithmetic.cast(self._support, x, memory_dtype(x.dtype))
        name = f"f32_to_{suffix(x.dtype)}"
        return self._expansion(name, lambda a: elementary.narrow_to_half(a, x.dtype), [x], "float32", "uint16")

    def _from_memory(self, raw: Operand, dtype: str) -> Operand:
        if dtype not in HALVES:
            return arithmetic.cast(self._support, raw, dtype)
        name = f"{suffix(dtype)}_to_f32"
        return self._expansion(name, lambda a: elementary.widen_half(a, dtype), [raw], "uint16", dtype)

    def _expansion(self, name: str, build: Callable[..., Expr], args: list[Operand], takes: str, gives: str) -> Operand:
        """Call a function that is itself written in the loop language."""
        if name not in self._support:
            body: Block = []
            inner = Values(self._support, body)
            inner.variables = {Var(takes, 1): Operand(letter, takes) for letter in "abc"[: len(args)]}
            result = inner.evaluate(build(*inner.variables))
            lines = blocks.render(blocks.tidied([*body, Line(f"return {result};")]))
            parameters = ", ".join(f"{value_type(takes)} {letter}" for letter in inner.variables.values())
            self._support.function(
                name, value_type(gives), parameters, dsp.with_instruction(self._support, name, lines)
            )
        return call(name, args, gives)

    @contextmanager
    def _scope(self, lines: Block) -> Iterator[None]:
        saved, self._done = self._done, dict(self._done)
        with self.sizes.scope(lines):
            yield
        self._done = saved

    def _value(self, expr: Expr) -> Operand:
        if expr not in self._done:
            result = self._compute(expr)
            is_plain = isinstance(expr, loops.Const) or result.text.isidentifier() or result.constant is not None
            if not is_plain and (self._uses[expr] > 1 or len(result.text) > _LONGEST):
                name = self.sizes.fresh("t")
                self.sizes.lines.append(Line(f"{name} = {result};", name, value_type(result.dtype)))
                result = Operand(name, result.dtype, known_bounds=result.known_bounds)
            self._done[expr] = result
        return self._done[expr]

    def _compute(self, expr: Expr) -> Operand:
        match expr:
            case loops.Const():
                return literal(expr.value, expr.dtype)
            case Var():
                return self.variables[expr]
            case loops.Index():
                return arithmetic.cast(self._support, self.sizes[expr.value], "int64")
            case loops.NonNegative():
                return self.sizes.nonnegative(expr.value)
            case loops.Apply(args=[loops.Load() as load]) if is_word(expr):
                return dsp.load_word(self._support, load.dtype, self.element(load.buffer, load.offset))
            case loops.Load() if expr.lanes > 1:
                return self._vectors.load(expr.dtype, expr.lanes, self.element(expr.buffer, expr.offset))
            case loops.Apply() if any(each.lanes > 1 for each in (expr, *expr.args)):
                return self._vectors.apply(expr, list(map(self._value, expr.args)))
            case loops.Load():
                raw = Operand(self.element(expr.buffer, expr.offset), memory_dtype(expr.dtype))
                return self._from_memory(raw, expr.dtype)
            case loops.Apply(operation="clock"):
                return call(self._support.function("read_clock", "int64_t", "void", _CLOCK.splitlines()), [], "int64")
            case loops.Apply():
                return self._apply(expr.operation, list(map(self._value, expr.args)), expr.dtype)
            case loops.Branch():
                return self._branch(expr)
            case loops.Bind():
                position = self._value(expr.value)
                with self._scope(self.sizes.lines):
                    self.sizes.bind(expr.symbol, position)
                    return self._value(expr.body)
            case loops.Checked():
                return self._checked(expr)
        raise TypeError(f"{type(expr).__name__} is not part of the loop language")

    def _apply(self, operation: str, args: list[Operand], dtype: str) -> Operand:
        x, wide = args[-1], dtypes.accumulator(args[-1].dtype)
        if operation == "bitcast":
            return self._from_memory(arithmetic.bitcast(self._support, self._to_memory(x), memory_dtype(dtype)), dtype)
        if operation == "cast":
            if (x.dtype, dtype) == ("float64", "float16"):
                x = self._expansion("f64_to_odd_f32", elementary.narrow_to_odd, [x], "float64", "float32")
            result = replace(arithmetic.cast(self._support, x, dtypes.accumulator(dtype)), dtype=dtype)
            return self._from_memory(self._to_memory(result), dtype) if dtype in HALVES else result
        if expansion := (elementary.FLOAT32 if wide == "float32" else elementary.FLOAT64).get(operation):
            return self._expansion(f"{operation}_{suffix(wide)}", expansion, [x], wide, dtype)
        if operation in DEFINITIONS:
            return self._expansion(operation, DEFINITIONS[operation], args, "int32", dtype)
        return arithmetic.compute(self._support, operation, args)

    def _branch(self, branch: loops.Branch) -> Operand:
        condition = self._value(branch.condition)
        if condition.constant is not None:
            return self._value(branch.then if condition.constant else branch.otherwise)
        arms: tuple[Block, Block] = [], []
        sides = []
        for lines, side in zip(arms, (branch.then, branch.otherwise), strict=True):
            with self._scope(lines):
                sides.append(self._value(side))
        choice = arithmetic.choose(condition, *sides)
        if not any(arms):
            return choice
        name = self.sizes.fresh("t")
        for lines, value in zip(arms, sides, strict=True):
            lines.append(Line(f"{name} = {value};", name))
        self.sizes.lines.extend([Line(f"{value_type(branch.dtype)} {name};", name), Nest(f"if ({condition})", *arms)])
        return Operand(name, branch.dtype, known_bounds=choice.known_bounds)

    def _checked(self, check: loops.Checked) -> Operand:
        value, fails = self._value(check.value), arithmetic.negation(self._value(check.ok))
        if fails.constant != 0:
            if check.fault not in self.faults:
                self.faults.append(check.fault)
            culprit, status = arithmetic.cast(self._support, value, "int64"), self.faults.index(check.fault) + 1
            self.sizes.lines.append(
                Nest(f"if ({fails})", [Line(f"*{CULPRIT} = {culprit};"), Line(f"return {status};")])
            )
        return value


def _children(expr: Expr) -> Sequence[Expr]:
    match expr:
        case loops.Apply():
            return expr.args
        case loops.Branch():
            return expr.condition, expr.then, expr.otherwise
        case loops.Bind():
            return expr.value, expr.body
        case loops.Checked():
            return expr.value, expr.ok
    return ()
