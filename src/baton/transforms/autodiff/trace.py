"""Reverse mode on a graph of operators: note the calls that depend on the sources, and go through them backwards."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from baton import ir
from baton.base import dims
from baton.base.errors import OpError, UnsupportedError
from baton.ir import Call, Expr, Function, Fusion, Steps, TensorType, TupleType, Type, Var
from baton.ir.diagnostics import type_error
from baton.ops.base import Gradients, cast_to, fields_of
from baton.ops.dynamic import Dynamic
from baton.ops.like import CollapseSumLike, ZerosLike
from baton.ops.precision import ImplicitCast
from baton.ops.recurrence import Recurrence
from baton.transforms.autodiff.checkpoints import ActiveCall, Checkpoints
from baton.transforms.autodiff.recurrence import through_time
from baton.transforms.autodiff.trees import Tree, joined, leaves, mapped, real_leaves, split

REGISTERED = "FPrimalGradient"  # The attribute of an operator that holds a user's gradient for it.

Terms = Mapping[Expr, Sequence[Expr]]  # For some tensors, what adds up to the gradient.


class Trace:
    """`known` holds the values that the graph starts from. The `sources` among their tensors get gradients."""

    def __init__(self, known: Mapping[Any, Tree], sources: Iterable[Expr]) -> None:
        self._values: dict[Expr, Tree] = {leaf: leaf for tree in known.values() for leaf in leaves(tree)} | dict(known)
        self.active = set(sources)  # The tensors that depend on them.
        self._steps: list[ActiveCall] = []
        self._checkpoints = Checkpoints(self.active)

    def value(self, node: Expr) -> Tree:
        """`node`, with operators that have gradients in the place of those that decompose."""
        return ir.drive(self._value(node))

    def bind(self, variable: Var, node: Expr) -> None:
        self._values[variable] = self.value(node)

    def _value(self, node: Expr) -> Steps[Tree]:
        if node not in self._values:
            operands = []
            for child in node.children:
                operands.append((yield self._value(child)))
            if isinstance(node, Call):
                self._values[node] = yield self._call(node, tuple(operands))
            elif isinstance(node, ir.TupleGetItem):
                self._values[node] = operands[0][node.index]
            else:
                self._values[node] = tuple(operands) if isinstance(node, ir.Tuple) else split(node)
        return self._values[node]

    def _call(self, node: Call, args: tuple[Tree, ...]) -> Steps[Tree]:
        call = node.with_children(list(map(joined, args)))
        assert isinstance(call, Call)
        with ir.located(call.span):
            result = split(call)
            is_active = real_leaves(result) and not self.active.isdisjoint(leaves(args))
            by_parts = is_active and not call.attrs.op.has_attr(REGISTERED) and not _has_open_sizes(call)
            by_parts = by_parts and not isinstance(call.attrs, ImplicitCast)  # It expands to a cast that rounds.
            parts = call.attrs.decompose(*call.args) if by_parts else None
        if parts is not None:
            result = yield self._value(parts)
        elif is_active:
            self.active.update(real_leaves(result))
            self._steps.append(step := ActiveCall(call, args, result))
            self._checkpoints.note(step)
        self._values.update((leaf, leaf) for leaf in leaves(result))
        return result

    def pull_back(self, seeds: Iterable[tuple[Expr, Expr]]) -> Terms:
        """What reaches the sources, given tensors of the graph with their gradients."""
        terms: defaultdict[Expr, list[Expr]] = defaultdict(list)
        for tensor, seed in seeds:
            terms[tensor].append(seed)
        for step in reversed(self._steps):
            if not (arrived := [terms[leaf][0] for leaf in leaves(step.result) if leaf in terms]):
                continue
            with ir.located(step.call.span):
                recalled = self._checkpoints.recalled(step, arrived[0])
                totals = {
                    new: terms.pop(old, ())
                    for old, new in zip(leaves(step.result), leaves(recalled.result), strict=True)
                }
                found = _gradients(recalled.call, gradient_of(recalled.result, totals))
                like = dict(zip(leaves(step.args), leaves(recalled.args), strict=True))
                for tensor, term in _paired(step.call, step.args, found):
                    if tensor in self.active:
                        terms[tensor].append(_fitted(step.call, term, like[tensor]))
        return dict(terms)


def gradient_of(tree: Tree, terms: Terms) -> Expr:
    def total(tensor: Expr) -> Expr:
        first, *others = terms.get(tensor) or [ZerosLike()(tensor)]
        return sum(others, first)

    return joined(mapped(tree, total))


def adjoint(function: Callable[..., Expr], types: Sequence[Type]) -> Function:
    """From arguments of `types`, and then the gradient of what `function` makes of them, to their gradients."""
    known = {param: split(param) for param in (Var("input", type_) for type_ in types)}
    trace = Trace(known, real_leaves(inputs := tuple(known.values())))
    result = trace.value(function(*known))
    grad = Var("grad", joined(result).checked_type)
    terms = trace.pull_back(zip(leaves(result), leaves(split(grad)), strict=True))
    return Function([*known, grad], gradient_of(inputs, terms))


def _gradients(call: Call, grad: Expr) -> Gradients:
    op = call.attrs.op
    if registered := op.get_attr(REGISTERED):
        found = registered(call, grad)
        if not isinstance(found, list | tuple):
            raise type_error(call, OpError(f"its gradient must give a list, and gives {type(found).__name__}"))
        return found
    if _has_open_sizes(call):
        return _with_named_sizes(call, grad)
    if isinstance(call.attrs, Recurrence):
        return through_time(call, grad, adjoint)
    gradients: Gradients | None = call.attrs.gradient(*call.args, out=call, grad=grad)
    if gradients is None:
        place = f" (at {call.span})" if call.span else ""
        raise UnsupportedError(f"{op.name}{place} has no gradient; relay.op.register_gradient can give it one")
    return gradients


def _is_open(type_: Type) -> bool:
    return dims.ANY in type_.shape if isinstance(type_, TensorType) else any(map(_is_open, type_.children))


def _has_open_sizes(call: Call) -> bool:
    return not isinstance(call.attrs, Dynamic) and any(_is_open(arg.checked_type) for arg in call.args)


def _with_named_sizes(call: Call, grad: Expr) -> Gradients:
    """Rules compute with sizes, which `Any` is not. A function's parameters can have symbols in its place."""

    def named(type_: Type) -> Type:
        if not isinstance(type_, TensorType):
            return type_.map(named)
        return TensorType(
            [dims.Symbol.fresh("size") if size is dims.ANY else size for size in type_.shape], type_.dtype
        )

    types = TupleType(arg.checked_type for arg in call.args)
    backward = adjoint(call.attrs, named(types).children)
    backward = Function(backward.params, backward.body, types)
    backward.remember_type(ir.FuncType((param.checked_type for param in backward.params), types))
    (result := backward(*call.args, grad)).remember_type(types)
    return fields_of(result)


def _paired(call: Call, tree: Tree, found: Any) -> Iterator[tuple[Expr, Expr]]:
    """Each tensor of `tree` with its part of the gradient that was `found`."""
    if found is None:
        return
    if not isinstance(tree, tuple):
        if not isinstance(found, Expr) or not isinstance(found.checked_type, TensorType):
            raise type_error(call, OpError("its gradient must give a tensor, or None, for each tensor"))
        yield tree, found
        return
    found = found.astuple() if hasattr(found, "astuple") else found
    if len(parts := fields_of(found) if isinstance(found, Expr) else found) != len(tree):
        raise type_error(call, OpError(f"its gradient gives {len(parts)} values for {len(tree)} inputs"))
    for branch, part in zip(tree, parts, strict=True):
        yield from _paired(call, branch, part)


def _fitted(call: Call, term: Expr, tensor: Expr) -> Expr:
    if call.attrs.op.fusion is Fusion.BROADCAST or term.tensor_type.shape != tensor.tensor_type.shape:
        given, term = term.tensor_type, CollapseSumLike()(term, tensor)
        if term.known_type is None:
            raise type_error(call, OpError(f"its gradient gives {given} for an input of type {tensor.tensor_type}"))
    return cast_to(term, tensor)
