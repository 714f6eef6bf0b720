"""Carrying the layouts that a caller chooses for some operators through those that follow.

Every node is mapped to one with the same value and type, so whatever has no rule just uses that. Where it is a
`layout_transform` back to the old layout, an operator that has a rule reaches past it, and leaves it unused.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from baton import ir
from baton.base.dims import broadcast_shapes
from baton.base.errors import BatonError, OpError
from baton.compiler.passes.bindings import evaluation_order, let_values
from baton.ir import Call, Expr, Let, Op, TensorType, Tuple, TupleGetItem, TupleType, Var, is_operator_call, rebuilt
from baton.ops.activation import PerChannel
from baton.ops.base import Alignment, Operator, fields_of
from baton.ops.layouts import Layout, LayoutTransform
from baton.ops.normalization import BatchNorm
from baton.ops.relayout import Relayout
from baton.ops.shape import ExpandDims

Choice = Callable[[Call], Expr | None]


class _Layouts(NamedTuple):
    """Those of a call's tensors, with tuples flattened. An empty one is not known."""

    inputs: Sequence[Layout]
    results: Sequence[Layout]
    attrs: Operator


def change_layouts(root: Expr, choose: Choice, *, is_final: bool) -> Expr:
    """`choose` may give a call other layouts, leaving its arguments as they are; the transforms follow from that.

    Unless its choice `is_final`, a call whose layouts it keeps may still take on those of its inputs.
    """
    return _Rewriter(root, choose, is_final).run()


def tensors_of(values: Sequence[Expr]) -> list[Expr]:
    return [x for value in values for x in (fields_of(value) if isinstance(value.checked_type, TupleType) else [value])]


def _grouped(tensors: Sequence[Expr], like: Sequence[Expr]) -> list[Expr]:
    """The inverse of `tensors_of`."""
    rest = iter(tensors)
    return [
        Tuple([next(rest) for _ in type_.fields]) if isinstance(type_ := value.checked_type, TupleType) else next(rest)
        for value in like
    ]


def _with_rank(data: Expr, rank: int) -> Expr:
    missing = rank - data.tensor_type.rank
    return ExpandDims(0, missing)(data) if missing > 0 else data


class _Rewriter:
    def __init__(self, root: Expr, choose: Choice, is_final: bool) -> None:
        self._root, self._choose, self._is_final = root, choose, is_final
        self._done: dict[Expr, Expr] = {}
        self._inner: dict[Expr, Expr] = {}  # For a restored tensor, or a tuple with some, the value that it hides.
        self._moves: dict[Expr, Relayout] = {}  # For a restored tensor.
        self._transforms: dict[tuple[Expr, Layout, Layout], Expr] = {}

    def run(self) -> Expr:
        nodes = evaluation_order(self._root)
        values = let_values(nodes)
        for node in nodes:
            with ir.located(node.span):
                if isinstance(node, Var) and (value := self._done.get(values.get(node, node))) in self._inner:
                    variable = Var(node.name_hint, self._inner[value].checked_type, node.span)
                    self._done[node] = self._restored_like(value, variable)
                else:
                    self._done[node] = self._visit(node, self._done, self._choose)
        return self._done[self._root]

    def _visit(self, node: Expr, done: dict[Expr, Expr], choose: Choice) -> Expr:
        match node:
            case Let() if done[node.var] in self._inner:
                return Let(self._inner[done[node.var]], self._inner[done[node.value]], done[node.body])  # type: ignore[arg-type]
            case TupleGetItem() if isinstance(whole := done[node.tuple_value], Tuple) and whole in self._inner:
                field = TupleGetItem(self._inner[whole], node.index)
                return self._restored(field, self._moves.get(whole.fields[node.index]))
        new = rebuilt(node, done)
        if isinstance(new, Tuple) and any(field in self._moves for field in new.fields):
            self._inner[new] = Tuple(self._inner[field] if field in self._moves else field for field in new.fields)
        return self._call(new, choose) if is_operator_call(new) else new

    def _call(self, call: Call, choose: Choice) -> Expr:
        chosen = choose(call)
        if chosen is None:
            return self._carried(call)
        if not (isinstance(chosen, Call) and isinstance(chosen.op, Op)):
            return chosen
        if len(chosen.args) == len(call.args):
            before, after = self._layouts(call), self._layouts(chosen, call)
            if self._is_final or before[:2] != after[:2]:
                return self._exchanged(call, chosen.args, before, after)
        return self._carried(chosen)

    def _carried(self, call: Call) -> Expr:
        """`call` in the layout in which its inputs arrive, if it has a rule for that."""
        if not any(arg in self._inner for arg in call.args):
            return call
        if call.attrs.op.has_attr("FInferCorrectLayout"):
            return self._exchanged(call, call.args, self._layouts(call), self._layouts(call, call))
        with suppress(OpError):
            if (result := self._with_layout(call)) is not None:
                return result
        if isinstance(call.attrs, PerChannel | BatchNorm) and call.args[0] in self._moves:
            # Their vectors cannot be split into blocks, but the broadcast operands of their expansions can.
            done: dict[Expr, Expr] = {arg: arg for arg in call.args}
            expansion = call.attrs.expand(*call.args)
            assert expansion is not None
            for node in ir.post_order(expansion, done):
                done[node] = self._visit(node, done, lambda _: None)
            return done[expansion]
        return call

    def _with_layout(self, call: Call) -> Expr | None:
        alignment = call.attrs.alignment
        aligned = call.args[:1] if alignment is Alignment.FIRST else call.args
        tensors = tensors_of(aligned)
        moves = [self._moves.get(tensor) for tensor in tensors]
        if alignment is Alignment.BROADCAST:  # A small operand is cheaper to restore than a large one is to move.
            shape = broadcast_shapes(*(tensor.tensor_type.shape for tensor in tensors))
            moves = [move for move in moves if move and move.shape == shape]
        if alignment is Alignment.ALIKE and len({move and (move.old, move.new) for move in moves}) > 1:
            return None
        if (move := next(filter(None, moves), None)) is None or (attrs := call.attrs.with_layout(move)) is None:
            return None
        operands = [self._operand(tensor, move, alignment) for tensor in tensors]
        inner = attrs(*_grouped(operands, aligned), *call.args[len(aligned) :])
        if inner.known_type is None:
            return None
        after = call.attrs.result_relayout(move)
        results = [result.tensor_type for result in tensors_of([call])]
        restored = self._restored_all(
            inner, [after.fitted(t.shape) if t.rank == len(after.old) else None for t in results]
        )
        return restored if restored.known_type == call.checked_type else None

    def _operand(self, tensor: Expr, move: Relayout, alignment: Alignment) -> Expr:
        if not isinstance(type_ := tensor.checked_type, TensorType):
            raise OpError("only a tensor has a layout")
        shape = type_.shape
        if alignment is Alignment.BROADCAST and type_.rank < len(move.old):
            if type_.size == 1 and type_.rank <= len(move.new):
                return tensor
            shape = (1,) * (len(move.old) - type_.rank) + shape
        own = move.fitted(shape)
        return self._transformed(tensor, own.old, own.new)

    def _layouts(self, call: Call, replaced: Call | None = None) -> _Layouts:
        """What `call` expects as it stands, or as it takes the place of `replaced`, whose inputs may have moved."""
        attrs: Operator = call.attrs
        if (hook := attrs.op.get_attr("FInferCorrectLayout")) is None:
            *inputs, result = map(Layout, attrs.layouts())
            return _Layouts(inputs, [result], attrs)
        original = replaced or call
        moves = [self._moves.get(tensor) for tensor in tensors_of(original.args)]
        old, new = [move.old if move else Layout("") for move in moves], None
        if replaced:
            known = self._layouts(replaced).inputs
            new = [move.new if move else layout for move, layout in zip(moves, known, strict=False)]
            old = list(known)
        answer = hook(attrs, new, old, list(original.type_args))
        if not all(hasattr(answer, name) for name in ("input_layouts", "output_layouts", "new_attrs")):
            raise BatonError(f"the FInferCorrectLayout rule of {attrs.op.name} must return an InferCorrectLayoutOutput")
        inputs, results = ([Layout(str(x)) for x in part] for part in (answer.input_layouts, answer.output_layouts))
        return _Layouts(inputs, results, attrs if answer.new_attrs is None else answer.new_attrs)

    def _exchanged(self, call: Call, args: Sequence[Expr], before: _Layouts, after: _Layouts) -> Expr:
        """A call in the layouts `after` that takes the place of `call`. `args` are in the layouts `before`."""
        tensors = tensors_of(args)
        for i, (old, new) in enumerate(zip(before.inputs[: len(tensors)], after.inputs, strict=False)):
            if old and new and old != new and tensors[i].tensor_type.rank:
                tensors[i] = self._transformed(tensors[i], old, new)
        op = after.attrs.op if isinstance(after.attrs, Operator) else call.op
        inner = Call(op, _grouped(tensors, args), after.attrs)
        results = tensors_of([call])
        moves: list[Relayout | None] = [None] * len(tensors_of([inner]))
        for i, (old, new, result) in enumerate(zip(before.results, after.results, results, strict=False)):
            if old and new and old != new:
                moves[i] = Relayout(old, new, result.tensor_type.shape)
        restored = self._restored_all(inner, moves)
        if any(moves) and restored.checked_type != call.checked_type:
            raise BatonError(
                f"{call.attrs.op.name} gives {call.checked_type}, and {restored.checked_type} by way of the layout "
                f"{after.results[0]}; choose blocks that divide its axes"
            )
        return restored

    def _transformed(self, tensor: Expr, old: Layout, new: Layout) -> Expr:
        """`tensor`, which is in the layout `old`, in `new`. All its users share one transform."""
        if old == new:
            return tensor
        if tensor in self._moves:
            with suppress(OpError):
                tensor, old = self._inner[tensor], self._moves[tensor].named(old).new
        if old != new and (tensor, old, new) not in self._transforms:
            self._transforms[tensor, old, new] = LayoutTransform(old.name, new.name)(_with_rank(tensor, len(old)))
        return tensor if old == new else self._transforms[tensor, old, new]

    def _restored(self, inner: Expr, move: Relayout | None) -> Expr:
        if move is None or move.old == move.new:
            return inner
        restored = LayoutTransform(move.new.name, move.old.name)(inner)
        self._inner[restored], self._moves[restored] = inner, move
        return restored

    def _restored_all(self, inner: Expr, moves: Sequence[Relayout | None]) -> Expr:
        """`moves` has an entry for each field, if `inner` is a tuple."""
        if not isinstance(inner.checked_type, TupleType):
            return self._restored(inner, moves[0])
        if not any(move and move.old != move.new for move in moves):
            return inner
        restored = Tuple(self._restored(TupleGetItem(inner, i), move) for i, move in enumerate(moves))
        self._inner[restored] = inner
        return restored

    def _restored_like(self, model: Expr, inner: Expr) -> Expr:
        return self._restored_all(inner, [self._moves.get(tensor) for tensor in tensors_of([model])])
