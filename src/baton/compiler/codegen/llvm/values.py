"""LLVM IR for sizes, addresses and expressions."""

import copy
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from baton.base import dims, dtypes
from baton.base.dims import Atom, Dim, Extreme, FloorDiv, Size, Symbol
from baton.base.dtypes import HALVES, memory_dtype
from baton.compiler.codegen.llvm import arithmetic
from baton.compiler.codegen.llvm.dot import dot_product
from baton.compiler.codegen.llvm.text import Operand, Writer, i64, literal, register_type, suffix, vector_of
from baton.ir import loops
from baton.ir.loops import Buffer, Expr, Var, dsp, elementary, transcendental
from baton.runtime.abi import Context

CONTEXT = Operand("ptr", "%context")


@dataclass(frozen=True, eq=False, repr=False)
class _Ready(Expr):
    """A value that is already in a register, as the argument of an elementary function."""

    operand: Operand


def _windows(offsets: list[int], lanes: int) -> tuple[int, list[int]]:
    """The width and the starts of the fewest loads that cover `offsets`, and reach neither below nor above them."""
    width = min(lanes, max(offsets) - min(offsets) + 1)
    starts: list[int] = []
    for offset in sorted(offsets):
        if not starts or offset >= starts[-1] + width:
            starts.append(min(offset, max(offsets) + 1 - width))
    return width, starts


class Values:
    """Computes values at the writer's current position, given where the symbols, buffers and variables are."""

    def __init__(self, writer: Writer) -> None:
        self.w = writer
        self.symbols: dict[Symbol, Operand] = {}  # In order of definition, outermost first.
        self.buffers: dict[Buffer, Operand] = {}
        self.variables: dict[Var, Operand] = {}
        self._assigned: dict[Var, tuple[str, Operand]] = {}  # The last value of each, and its basic block.
        self._pure: dict[Hashable, Operand] = {}  # Sizes, addresses and splats, which no store changes.
        self._exprs: dict[Expr, Operand] = {}
        self._preheader: Values | None = None  # Computes ahead of the innermost loop.

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is defined or computed inside is not available afterwards."""
        saved = self.symbols, self.buffers, self._pure, self._exprs
        self.symbols, self.buffers = dict(self.symbols), dict(self.buffers)
        self._pure, self._exprs = dict(self._pure), dict(self._exprs)
        yield
        self.symbols, self.buffers, self._pure, self._exprs = saved

    @contextmanager
    def loop(self) -> Iterator[None]:
        """A scope for a loop that begins here. Its invariant sizes and addresses are computed here too.

        LLVM would move them as well, but leave a copy for each branch that uses them.
        """
        outer = self._preheader
        with self.w.bookmark() as writer, self.scope():
            self._preheader = copy.copy(self)
            self._preheader.w = writer
            with self.scope():
                yield
        self._preheader = outer

    def _outermost(self, size: Size, buffer: Buffer | None = None) -> "Values":
        """Ahead of as many loops as leave `size` and `buffer` as they are."""
        place, symbols = self, dims.symbols(size)
        while (outer := place._preheader) and outer.symbols.keys() >= symbols:
            if buffer and outer.buffers.get(buffer) != self.buffers[buffer]:
                break
            place = outer
        return place

    def forget(self) -> None:
        """Memory or a variable may have changed."""
        self._exprs = {}

    def assign(self, variable: Var, expr: Expr) -> None:
        value = self.value(expr, variable.lanes)
        if variable not in self.variables:
            self.variables[variable] = self.w.slot(value.type)
        self.w.do(f"store {value}, {self.variables[variable]}")
        self._assigned[variable] = self.w.label, value

    def _read(self, variable: Var) -> Operand:
        label, value = self._assigned.get(variable, ("", None))
        if value and label == self.w.label:
            return value
        type_ = register_type(variable.dtype, variable.lanes)
        return self.w.get(type_, f"load {type_}, {self.variables[variable]}")

    # Sizes and addresses.

    def size(self, size: Size) -> Operand:
        if not isinstance(size, Dim):
            return i64(size)
        if (known := self._pure.get(size)) is None:
            if (place := self._outermost(size)) is not self:
                known = place.size(size)
            else:
                known = self._atom(size) if isinstance(size, Atom) else self._sum(size)
            self._pure[size] = known
        return known

    def _atom(self, atom: Atom) -> Operand:
        w = self.w
        if isinstance(atom, Extreme):
            return w.call("i64", f"llvm.s{atom.kind}.i64", *map(self.size, atom.operands))
        if isinstance(atom, FloorDiv):
            numerator = self.size(atom.numerator)
            if isinstance(atom.divisor, int) and atom.divisor.bit_count() == 1:
                return w.binary("ashr", numerator, i64(atom.divisor.bit_length() - 1))
            divisor = self.size(dims.maximum(atom.divisor, 1))  # An empty tensor must not divide by zero.
            if atom.is_nonnegative:
                return w.binary("udiv", numerator, divisor)
            sign = w.binary("ashr", numerator, i64(63))  # For negative n, n // d is ~(~n // d).
            return w.binary("xor", w.binary("udiv", w.binary("xor", numerator, sign), divisor), sign)
        assert isinstance(atom, Symbol)
        return self.symbols[atom]

    def _sum(self, size: Dim) -> Operand:
        steady, last = self._split(size)
        if isinstance(steady, Dim):
            return self.w.binary("add nsw", self.size(steady), self.size(last))
        terms = [
            reduce(
                lambda a, b: self.w.binary("mul nsw", a, b), [*map(self.size, atoms), *[i64(factor)] * (factor != 1)]
            )
            for atoms, factor in size.terms.items()
        ]
        return reduce(lambda a, b: self.w.binary("add nsw", a, b), terms)

    def _split(self, size: Dim) -> tuple[Size, Size]:
        """`size` as a part to hoist or share, plus its constant or else the terms that change most often."""
        if constant := size.terms.get(()):
            return size - constant, constant
        innermost = next(symbol for symbol in reversed(self.symbols) if symbol in size.symbols)
        parts: tuple[dict[tuple[Atom, ...], int], ...] = {}, {}
        for atoms, factor in size.terms.items():
            parts[1 if any(innermost in atom.symbols for atom in atoms) else 0][atoms] = factor
        return dims.from_terms(parts[0]), dims.from_terms(parts[1])

    def address(self, buffer: Buffer, offset: Size) -> Operand:
        """The accesses of an unrolled loop differ by constants, so they share all the rest."""
        constant = offset.terms.get((), 0) if isinstance(offset, Dim) else offset
        element = register_type(memory_dtype(buffer.dtype))
        return self.w.offset(self._pointer(buffer, offset - constant), element, i64(constant))

    def _pointer(self, buffer: Buffer, offset: Size, opaque: bool = False) -> Operand:
        """To LLVM's analysis of induction variables, and to that alone, an `opaque` pointer has no history.

        Otherwise strength reduction tries each way to regroup the strides of all the loops around, which is half the
        cost of generating code. The call that hides it leaves no instruction.
        """
        start = self.buffers[buffer]
        if not isinstance(offset, Dim):
            return start
        if (pointer := self._pure.get(key := (start, offset, opaque))) is None:
            if (place := self._outermost(offset, buffer)) is not self:
                pointer = place._pointer(buffer, offset, opaque)
            elif opaque:
                pointer = self.w.call("ptr", "llvm.strip.invariant.group.p0", self._pointer(buffer, offset))
            else:
                steady, last = self._split(offset)
                base = self._pointer(buffer, steady, opaque=True)
                pointer = self.w.offset(base, register_type(memory_dtype(buffer.dtype)), self.size(last))
            self._pure[key] = pointer
        return pointer

    # Memory.

    def _addresses(self, buffer: Buffer, offsets: Expr) -> Operand:
        element = register_type(memory_dtype(buffer.dtype))
        instruction = f"getelementptr {element}, {self.buffers[buffer]}, {self.value(offsets)}"
        return self.w.get(vector_of("ptr", offsets.lanes), instruction)

    def _mask(self, mask: Expr | None, lanes: int) -> Operand:
        return self.value(mask or loops.const(True, "bool"), lanes)

    def _load(self, load: loops.Load) -> Operand:
        w, pointer, stored = self.w, self.address(load.buffer, load.offset), memory_dtype(load.dtype)
        type_, element = register_type(stored, load.lanes), register_type(stored)
        align = f"align {dtypes.itemsize(stored)}"
        match load.mask:
            case None:
                return w.get(type_, f"load {type_}, {pointer}, {align}")
            case loops.FirstLanes(count=1):  # LLVM's optimizer aborts on some vectors of one lane.
                only = w.get(element, f"load {element}, {pointer}, {align}")
                return w.get(type_, f"insertelement {type_} zeroinitializer, {only}, i32 0")
            case loops.FirstLanes(count=int(count)):
                part = w.get(f"<{count} x {element}>", f"load <{count} x {element}>, {pointer}, {align}")
                return w.shuffle(part, "zeroinitializer", element, [min(lane, count) for lane in range(load.lanes)])
        mask, zero = self._mask(load.mask, load.lanes), Operand(type_, "zeroinitializer")
        return w.call(type_, f"llvm.masked.load.{suffix(type_)}.p0", pointer, mask, zero)

    def _pick(self, gather: loops.Gather) -> Operand:
        """Whole vectors and shuffles if the places lie close together, or else single loads. A gather is slower."""
        element, lanes, first = register_type(memory_dtype(gather.dtype)), gather.lanes, gather.places[0]
        result = Operand(vector_of(element, lanes), "zeroinitializer")
        shifts = [shift for place in gather.places if isinstance(shift := place - first, int)]
        width, starts = _windows(shifts, lanes)
        if len(shifts) < len(gather.places) or 2 * len(starts) > len(shifts):
            for lane, place in enumerate(gather.places):
                loaded = self._load(loops.Load(gather.dtype, 1, gather.buffer, place))
                result = self.w.get(result.type, f"insertelement {result}, {loaded}, i32 {lane}")
            return result
        mask = loops.FirstLanes("bool", lanes, width) if width < lanes else None
        for start in starts:
            window = self._load(loops.Load(gather.dtype, lanes, gather.buffer, first + start, mask))
            taken = {lane: lanes + shift - start for lane, shift in enumerate(shifts) if 0 <= shift - start < width}
            result = self.w.shuffle(result, window.name, element, [taken.get(lane, lane) for lane in range(lanes)])
        return result

    def _gather(self, gather: loops.Gather) -> Operand:
        if gather.places:
            return self._pick(gather)
        type_ = register_type(memory_dtype(gather.dtype), gather.lanes)
        pointers, mask = self._addresses(gather.buffer, gather.offsets), self._mask(gather.mask, gather.lanes)
        function = f"llvm.masked.gather.{suffix(type_)}.{suffix(pointers.type)}"
        return self.w.call(type_, function, pointers, mask, Operand(type_, "zeroinitializer"))

    def store(self, store: loops.Store) -> None:
        value, pointer = self._to_memory(store.value, store.lanes), self.address(store.buffer, store.offset)
        stored = memory_dtype(store.buffer.dtype)
        match store.mask:
            case loops.FirstLanes(count=1):
                value = self.w.get(register_type(stored), f"extractelement {value}, i32 0")
            case loops.FirstLanes(count=int(count)):  # A narrow store is much faster than a masked one.
                value = self.w.shuffle(value, "poison", register_type(stored), list(range(count)))
            case Expr():
                self._masked_store(store, value, pointer)
                return
        self.w.do(f"store {value}, {pointer}, align {dtypes.itemsize(stored)}")

    def _masked_store(self, store: loops.Store, value: Operand, pointer: Operand) -> None:
        w, stored, mask = self.w, memory_dtype(store.buffer.dtype), self._mask(store.mask, store.lanes)
        function = f"llvm.masked.store.{suffix(value.type)}.p0"
        may_truncate = "avx512f" in w.module.features and stored in dtypes.INTEGERS and dtypes.itemsize(stored) < 8
        if not may_truncate or not isinstance(store.mask, loops.FirstLanes):
            w.call("void", function, value, pointer, mask)
            return
        # Where LLVM finds that one lane is left, it stores that lane at the width that it had before a truncation.
        one, several, join = w.fresh("one"), w.fresh("several"), w.fresh("join")
        w.fork(w.get("i1", f"icmp eq {self.size(store.mask.count)}, 1"), one, several)
        w.begin(one)
        only = w.get(register_type(stored), f"extractelement {value}, i32 0")
        w.do(f"store {only}, {pointer}, align {dtypes.itemsize(stored)}")
        w.jump(join)
        w.begin(several)
        w.call("void", function, value, pointer, mask)
        w.jump(join)
        w.begin(join)

    def scatter(self, scatter: loops.Scatter) -> None:
        lanes = scatter.offsets.lanes
        value, pointers = self._to_memory(scatter.value, lanes), self._addresses(scatter.buffer, scatter.offsets)
        function = f"llvm.masked.scatter.{suffix(value.type)}.{suffix(pointers.type)}"
        self.w.call("void", function, value, pointers, self._mask(scatter.mask, lanes))

    def _from_memory(self, raw: Operand, dtype: str, lanes: int) -> Operand:
        if dtype == "float16" and not {"f16c", "neon"}.isdisjoint(self.w.module.features):
            halves = self.w.convert("bitcast", raw, vector_of("half", lanes))
            return self.w.convert("fpext", halves, register_type(dtype, lanes))
        stored = _Ready(memory_dtype(dtype), lanes, raw)
        return self.value(elementary.widen_half(stored, dtype) if dtype in HALVES else stored.astype(dtype))

    def _to_memory(self, value: Expr, lanes: int) -> Operand:
        if value.dtype in HALVES:
            return self.value(elementary.narrow_to_half(value.astype("float32"), value.dtype), lanes)
        return self.value(value.astype(memory_dtype(value.dtype)), lanes)

    # Expressions.

    def value(self, expr: Expr, lanes: int = 1) -> Operand:
        """`expr`, spread over `lanes` if it is a scalar."""
        if isinstance(expr, loops.Const):
            return literal(expr.value, expr.dtype, lanes)
        if (value := self._exprs.get(expr)) is None:
            value = self._exprs[expr] = self._apply(expr) if isinstance(expr, loops.Apply) else self._compute(expr)
        if lanes == 1 or value.is_vector:
            return value
        if ("splat", value, lanes) not in self._pure:
            self._pure["splat", value, lanes] = self.w.splat(value, lanes)
        return self._pure["splat", value, lanes]

    def _compute(self, expr: Expr) -> Operand:
        match expr:
            case _Ready():
                return expr.operand
            case Var():
                return self._read(expr)
            case loops.Index():
                return self.size(expr.value)
            case loops.NonNegative():
                return self.w.get("i1", f"icmp sge {self.size(expr.value)}, 0")
            case loops.Ramp():
                numbers = ", ".join(f"{register_type(expr.dtype)} {i}" for i in range(expr.lanes))
                return Operand(register_type(expr.dtype, expr.lanes), f"<{numbers}>")
            case loops.FirstLanes():
                return self.value(loops.Ramp("int32", expr.lanes) < loops.index(expr.count).astype("int32"))
            case loops.Load():
                return self._from_memory(self._load(expr), expr.dtype, expr.lanes)
            case loops.Gather():
                return self._from_memory(self._gather(expr), expr.dtype, expr.lanes)
            case loops.Branch():
                return self._branch(expr)
            case loops.Bind():
                position = self.value(expr.value)
                with self.scope():
                    self.symbols[expr.symbol] = position
                    return self.value(expr.body)
            case loops.Checked():
                return self._checked(expr)
        raise TypeError(f"{type(expr).__name__} is not part of the loop language")

    def _shuffle(self, a: Expr, b: Expr, *picks: Expr) -> Operand:
        order = [int(pick.value) for pick in picks if isinstance(pick, loops.Const)]
        return self.w.shuffle(self.value(a, len(order)), self.value(b, len(order)).name, register_type(a.dtype), order)

    def _apply(self, expr: loops.Apply) -> Operand:
        operation = expr.operation
        if operation == "clock":
            return self.w.get("i64", f"call i64 {self.w.word(CONTEXT, Context.CLOCK, 'ptr').name}()")
        if operation in ("dot", "small_dot", "dot_in_halves", "matrix_dot"):
            left, words, total = expr.args
            return dot_product(
                self.w, expr, self.value(left, left.lanes), self.value(words), self.value(total, expr.lanes)
            )
        if operation == "shuffle":
            return self._shuffle(*expr.args)
        dtype, lanes = expr.args[-1].dtype, max(arg.lanes for arg in expr.args)
        args = [self.value(arg, lanes) for arg in expr.args]
        wide = dtypes.accumulator(dtype)
        if operation == "cast":
            if (dtype, expr.dtype) == ("float64", "float16"):
                result = self.value(elementary.narrow_to_odd(_Ready(dtype, lanes, args[0])))
            else:
                result = arithmetic.cast(self.w, args[0], wide, dtypes.accumulator(expr.dtype), lanes)
            if expr.dtype not in HALVES:
                return result
            bits = elementary.narrow_to_half(_Ready("float32", lanes, result), expr.dtype)
            return self.value(elementary.widen_half(bits, expr.dtype))
        if operation == "bitcast":
            raw, lanes = self._to_memory(expr.args[0], lanes), expr.lanes
            return self._from_memory(
                self.w.convert("bitcast", raw, register_type(memory_dtype(expr.dtype), lanes)), expr.dtype, lanes
            )
        if operation in dsp.DEFINITIONS:
            return self.value(dsp.DEFINITIONS[operation](*(_Ready(dtype, lanes, arg) for arg in args)))
        if expansion := (elementary.FLOAT32 if wide == "float32" else elementary.FLOAT64).get(operation):
            return self.value(expansion(_Ready(wide, lanes, args[0])))
        if wide == "float32" and (function := transcendental.FLOAT32.get(operation)):
            return self.value(function(*(_Ready(wide, lanes, arg) for arg in args)))
        return arithmetic.compute(self.w, operation, dtype, lanes, args)

    def _branch(self, branch: loops.Branch) -> Operand:
        w = self.w
        then, otherwise, join = w.fresh("then"), w.fresh("else"), w.fresh("join")
        w.fork(self.value(branch.condition), then, otherwise)
        sources = []
        for label, side in ((then, branch.then), (otherwise, branch.otherwise)):
            w.begin(label)
            with self.scope():
                sources.append(f"[{self.value(side, branch.lanes).name}, %{w.label}]")
            w.jump(join)
        w.begin(join)
        type_ = register_type(branch.dtype, branch.lanes)
        return w.get(type_, f"phi {type_} {', '.join(sources)}")

    def _checked(self, check: loops.Checked) -> Operand:
        result = self.value(check.value, check.lanes)
        with self.w.leaving_unless(self.value(loops.apply("reduce_and", check.ok))), self.scope():
            culprit = loops.select(check.ok, dtypes.lowest("int64"), check.value.astype("int64"))
            self.w.set_word(CONTEXT, Context.FAULT_VALUE, self.value(loops.apply("reduce_max", culprit)))
            self.w.do(f"ret i32 {self.w.module.status(check.fault)}")
        return result
