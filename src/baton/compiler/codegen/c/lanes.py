"""Turning vector code into scalar code, one lane after another."""

from dataclasses import replace
from functools import partial, reduce

from baton.base.dims import Symbol
from baton.compiler.codegen.c.text import bits
from baton.ir import loops
from baton.ir.loops import Block, Buffer, Expr, Stmt, Var
from baton.ir.loops.expr import REDUCTIONS


def scalarize(body: Block) -> Block:
    """The result has no vector, mask, gather or scatter, but for narrow neighbours that move as one word."""
    return Scalarizer().block(body)


def is_word(expr: Expr) -> bool:
    """Whether it is an int32 as narrow integers, or a load of those as an int32."""
    match expr:
        case loops.Apply(operation="bitcast", args=[loops.Load(mask=None) as load], dtype="int32", lanes=1):
            return load.dtype in ("int8", "int16")
        case loops.Apply(operation="bitcast", args=[Expr(dtype="int32", lanes=1)]):
            return expr.dtype in ("int8", "int16")
    return False


class Scalarizer:
    def __init__(self) -> None:
        self._done: dict[tuple[Expr, int], Expr] = {}

    def block(self, block: Block) -> Block:
        return [new for statement in block for new in self._statement(statement)]

    def _statement(self, statement: Stmt) -> Block:
        match statement:
            case loops.Store(value=loops.Apply(args=[word]) as value, mask=None) if is_word(value) and value.lanes > 1:
                return [replace(statement, value=self._lane(word, 0))]
            case loops.Store():
                return self._stores(statement, statement.lanes)
            case loops.Scatter():
                return self._stores(statement, statement.offsets.lanes)
            case loops.Assign(variable=variable):
                before, values = self._held(statement.value, variable.lanes)
                return [*before, *(loops.Assign(self._variable(variable, i), value) for i, value in enumerate(values))]
            case loops.Let():
                return [replace(statement, value=self._lane(statement.value, 0))]
            case loops.For():
                return [replace(statement, body=self.block(statement.body))]
            case loops.While():
                return [loops.While(self._lane(statement.condition, 0), self.block(statement.body))]
            case loops.If():
                arms = self.block(statement.then), self.block(statement.otherwise)
                return [loops.If(self._lane(statement.condition, 0), *arms)]
        return [statement]

    def _held(self, expr: Expr, lanes: int) -> tuple[Block, list[Expr]]:
        """All the lanes are read before any is written."""
        values = [self._lane(expr, lane) for lane in range(lanes)]
        if lanes == 1:
            return [], values
        held = {value: Var(value.dtype, 1) for value in values if not isinstance(value, loops.Const)}
        return [loops.Assign(variable, value) for value, variable in held.items()], [held.get(x, x) for x in values]

    def _stores(self, store: loops.Store | loops.Scatter, lanes: int) -> Block:
        code, values = self._held(store.value, lanes)
        before, masks = self._held(store.mask or loops.const(True, "bool"), lanes)
        code += before
        if isinstance(store, loops.Scatter):
            before, offsets = self._held(store.offsets, lanes)
            code += before
        for lane, (value, mask) in enumerate(zip(values, masks, strict=True)):
            if isinstance(store, loops.Store):
                writing: Block = [loops.Store(store.buffer, store.offset + lane, value)]
            else:
                at = _position(store.buffer)
                writing = [loops.Let(at, offsets[lane]), loops.Store(store.buffer, at, value)]
            code += writing * bool(mask.value) if isinstance(mask, loops.Const) else [loops.If(mask, writing, [])]
        return code

    def _variable(self, variable: Var, lane: int) -> Var:
        scalar = self._lane(variable, lane)
        assert isinstance(scalar, Var)
        return scalar

    def _lane(self, expr: Expr, lane: int) -> Expr:
        key = expr, lane if expr.lanes > 1 else 0
        if key not in self._done:
            self._done[key] = self._compute(*key)
        return self._done[key]

    def _compute(self, expr: Expr, lane: int) -> Expr:
        dtype, of = expr.dtype, partial(self._lane, lane=lane)
        match expr:
            case Var() | loops.Const():
                return replace(expr, lanes=1)
            case loops.Ramp():
                return loops.const(lane, dtype)
            case loops.FirstLanes():
                return loops.less(lane, expr.count)
            case loops.Load():
                return self._masked(loops.Load(dtype, 1, expr.buffer, expr.offset + lane), expr.mask, lane)
            case loops.Gather():
                at = _position(expr.buffer)
                element = loops.Bind(dtype, 1, at, of(expr.offsets), loops.Load(dtype, 1, expr.buffer, at))
                return self._masked(element, expr.mask, lane)
            case loops.Apply(operation="first_lane", args=[vector]):
                return self._lane(vector, 0)
            case loops.Apply(operation="dot" | "small_dot", args=[left, words, total]):
                return self._dot(left, of(words), of(total))
            case loops.Apply(lanes=1) if is_word(expr):
                return expr
            case loops.Apply(operation="bitcast", args=[vector]) if vector.lanes != expr.lanes:
                return self._recut(vector, dtype, lane)
            case loops.Apply(operation=operation, args=[vector]) if operation in REDUCTIONS:
                lanes = (self._lane(vector, i) for i in range(vector.lanes))
                return reduce(partial(loops.apply, operation.removeprefix("reduce_")), lanes)
            case loops.Apply():
                return loops.Apply(dtype, 1, expr.operation, tuple(map(of, expr.args)))
            case loops.Branch():
                return loops.branch(of(expr.condition), of(expr.then), of(expr.otherwise))
            case loops.Bind():
                return loops.Bind(dtype, 1, expr.symbol, of(expr.value), of(expr.body))
            case loops.Checked():
                return loops.checked(of(expr.value), of(expr.ok), expr.fault)
        return expr

    def _masked(self, element: Expr, mask: Expr | None, lane: int) -> Expr:
        return element if mask is None else loops.branch(self._lane(mask, lane), element, 0)

    def _recut(self, vector: Expr, dtype: str, lane: int) -> Expr:
        """A lane of another width. The first of the narrow lanes is the lowest part of a wide one."""
        old, new = bits(vector.dtype), bits(dtype)
        parts = []
        for source in range(lane * new // old, -(-(lane + 1) * new // old)):
            word, shift = self._lane(vector, source).bitcast(f"uint{old}"), source * old - lane * new
            parts.append((word >> max(-shift, 0)).astype(f"uint{new}") << max(shift, 0))
        return reduce(partial(loops.apply, "or"), parts).bitcast(dtype)

    def _dot(self, left: Expr, word: Expr, total: Expr) -> Expr:
        width = bits(word.dtype)
        field = width // left.lanes
        for i in range(left.lanes):
            signed = (word << (width - (i + 1) * field)) >> (width - field)
            total = loops.fma(self._lane(left, i).astype(total.dtype), signed.astype(total.dtype), total)
        return total


def _position(buffer: Buffer) -> Symbol:
    return Symbol.fresh("position", buffer.size)
