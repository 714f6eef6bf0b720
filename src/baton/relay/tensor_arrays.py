"""Tensor arrays: lists of boxed tensors, with the functions that converters of TensorFlow's loops call.

A box holds a tensor of any rank up to six, or in the static form, of one shape. Each function is added to the module
when it is first asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton import ir
from baton.base.dims import ANY, Dim, Size
from baton.base.errors import BatonError
from baton.ir import Constructor, Expr, Function, GlobalVar, IRModule, TensorType, Type, Var
from baton.relay import op

_INT = TensorType((), "int32")
_INDICES = TensorType([ANY], "int32")
_HIGHEST_RANK = 6
_ALL_RANKS = range(64)  # As many as NumPy allows.
_WITH_AXES = _ALL_RANKS[1:]


def _function(types: Sequence[Type], body: Callable[..., Expr], result: Type | None = None) -> Function:
    params = [Var(f"p{i}", type_) for i, type_ in enumerate(types)]
    return Function(params, body(*params), result)


def _count_up(length: Expr, start: Expr, type_: Type, step: Callable[[Expr, Expr], Expr]) -> Expr:
    """The state after `state = step(i, state)` for each `i` below `length`."""
    loop = Var("loop")
    iteration = _function([_INT, type_], lambda i, state: ir.If(i < length, loop(i + 1, step(i, state)), state), type_)
    return ir.Let(loop, iteration, loop(ir.const(0), start))


def _length(tensor: Expr) -> Expr:
    return op.take(op.shape_of(tensor), ir.const(0))


class TensorArrayOps:
    def __init__(self, prelude: Any, dtype: str) -> None:
        self.prelude, self.dtype = prelude, dtype
        self._module: IRModule = prelude.mod

    def get_name(self, canonical: str) -> str:
        return f"tensor_{self.dtype}_t" if canonical == "tensor_t" else f"{canonical}_{self.dtype}"

    def _shapes(self) -> dict[str, Sequence[Size]]:
        """What each constructor holds."""
        return {f"tensor{rank}": [ANY] * rank for rank in range(_HIGHEST_RANK + 1)}

    def _reshaped(self, change: Callable[[list[Size]], list[Size]]) -> TensorArrayOps:
        """The boxes for a result whose shape is `change` of the shape here."""
        return self

    def get_type(self, canonical: str = "tensor_t") -> ir.GlobalTypeVar:
        name = self.get_name(canonical)
        if canonical == "tensor_t" and all(known.name_hint != name for known in self._module.type_definitions):
            header = ir.GlobalTypeVar(name)
            fields = {"tensor_nil": [], **{case: [TensorType(s, self.dtype)] for case, s in self._shapes().items()}}
            cases = [Constructor(self.get_name(case), inputs, header) for case, inputs in fields.items()]
            self._module[header] = ir.TypeData(header, [], cases)
        return self._module.get_global_type_var(name)

    def get_ctor(self, canonical: str) -> Constructor:
        cases: dict[str, Constructor] = {case.name_hint: case for case in self._module[self.get_type()].constructors}
        if self.get_name(canonical) not in cases:
            raise BatonError(f"{self.get_type()} has no constructor {canonical!r}; it has {', '.join(cases)}")
        return cases[self.get_name(canonical)]

    def get_global_var(self, canonical: str) -> GlobalVar:
        if (name := self.get_name(canonical)) not in self._module:
            stem, _, rank = canonical.partition("_unstack_tensor")
            define = (lambda: self._unstack([ANY] * int(rank))) if rank.isdigit() else getattr(self, f"_{stem}", None)
            if define is None or not canonical.startswith("tensor_"):
                raise BatonError(f"tensor arrays have no function named {canonical!r}")
            self._module[name] = define()
        return self._module.get_global_var(name)

    def register(self) -> None:
        """Add the type to the module. The functions follow as they are asked for."""
        self.get_type()

    @property
    def _box(self) -> Type:
        return self.get_type()()

    @property
    def _array(self) -> Type:
        return self._module.get_global_type_var("List")(self._box)

    @property
    def _open(self) -> TensorArrayOps:
        return self._reshaped(lambda shape: [ANY, *shape[1:]])

    def _wrap(self, tensor: Expr, rank: int) -> Expr:
        return self.get_ctor(next(case for case, shape in self._shapes().items() if len(shape) == rank))(tensor)

    def _unwrap(self, box: Expr, ranks: range, use: Callable[[Expr, int], Expr]) -> Expr:
        clauses = [
            ir.Clause(ir.PatternConstructor(self.get_ctor(case), [ir.PatternVar(tensor)]), use(tensor, len(shape)))
            for case, shape in self._shapes().items()
            if len(shape) in ranks and (tensor := Var("tensor", TensorType(shape, self.dtype)))
        ]
        if not clauses:
            raise BatonError(f"the tensors of {self.get_type()} have too few axes for this function")
        return ir.Match(box, clauses, complete=False)

    def _tensor_take(self) -> Function:
        def rows(box: Expr, lower: Expr, upper: Expr) -> Expr:
            span = op.arange(lower, upper, dtype="int32")
            return self._unwrap(box, _WITH_AXES, lambda x, rank: self._open._wrap(op.take(x, span, axis=0), rank))

        return _function([self._box, _INT, _INT], rows, self._open._box)

    def _tensor_expand_dims(self) -> Function:
        higher = self._reshaped(lambda shape: [1, *shape])
        return _function([self._box], lambda box: self._with_new_axis(box, higher), higher._box)

    def _with_new_axis(self, box: Expr, into: TensorArrayOps) -> Expr:
        ranks = range(max(map(len, into._shapes().values())))
        return self._unwrap(box, ranks, lambda x, rank: into._wrap(op.expand_dims(x, 0), rank + 1))

    def _tensor_concatenate(self) -> Function:
        def join(first: Expr, second: Expr) -> Expr:
            def with_second(a: Expr, rank: int) -> Expr:
                same = range(rank, rank + 1)
                return self._unwrap(second, same, lambda b, _: self._open._wrap(op.concatenate([a, b], 0), rank))

            return self._unwrap(first, _WITH_AXES, with_second)

        return _function([self._box, self._box], join, self._open._box)

    def _tensor_array(self) -> Function:
        _, cons, nil = self._module.get_type("List")
        empty = self.get_ctor("tensor_nil")
        return _function([_INT], lambda n: _count_up(n, nil(), self._array, lambda _, rest: cons(empty(), rest)))

    def _tensor_array_read(self) -> Function:
        return _function([self._array, _INT], self.prelude.nth, self._box)

    def _tensor_array_write(self) -> Function:
        return _function([self._array, _INT, self._box], self.prelude.update, self._array)

    def _collect(self, length: Expr, item: Callable[[Expr], Expr]) -> Expr:
        _, cons, nil = self._module.get_type("List")
        return _count_up(length, nil(), self._array, lambda i, rest: cons(item(length - 1 - i), rest))

    def _unstack(self, shape: Sequence[Size]) -> Function:
        lower = self._reshaped(lambda whole: whole[1:])

        def rows(x: Expr) -> Expr:
            return lower._collect(_length(x), lambda i: lower._wrap(op.take(x, i, axis=0), len(shape) - 1))

        return _function([TensorType(shape, self.dtype)], rows, lower._array)

    def _tensor_array_scatter(self) -> Function:
        def scatter(array: Expr, indices: Expr, values: Expr) -> Expr:
            def write(i: Expr, state: Expr) -> Expr:
                return self.prelude.update(state, op.take(indices, i), self.prelude.nth(values, i))  # type: ignore[no-any-return]

            return _count_up(_length(indices), array, self._array, write)

        return _function([self._array, _INDICES, self._array], scatter, self._array)

    def _tensor_array_split(self, source: TensorArrayOps | None = None) -> Function:
        source, pieces = source or self, self._open._array

        def split(array: Expr, value: Expr, lengths: Expr) -> Expr:
            def write(i: Expr, state: Expr) -> Expr:
                end = op.take(op.cumsum(lengths), i)
                piece = source.get_global_var("tensor_take")(value, end - op.take(lengths, i), end)
                return self.prelude.update(state, i, piece)  # type: ignore[no-any-return]

            return _count_up(_length(lengths), array, pieces, write)

        return _function([pieces, source._box, _INDICES], split, pieces)

    def _joined(self, boxes: Expr) -> Expr:
        """The concatenation of a list of these boxes, whose first axis must be open."""
        _, cons, nil = self._module.get_type("List")
        first, rest = Var("first"), Var("rest")
        whole = self.prelude.foldl(self.get_global_var("tensor_concatenate"), first, rest)
        clauses = [
            ir.Clause(ir.PatternConstructor(cons, [ir.PatternVar(first), ir.PatternVar(rest)]), whole),
            ir.Clause(ir.PatternConstructor(nil), self.get_ctor("tensor_nil")()),
        ]
        return ir.Match(boxes, clauses)

    def _tensor_array_concat(self) -> Function:
        opened = _function([self._box], lambda box: self._unwrap(box, _WITH_AXES, self._open._wrap))
        return _function(
            [self._array], lambda array: self._open._joined(self.prelude.map(opened, array)), self._open._box
        )

    def _stacked(self, boxes: Expr) -> Expr:
        higher = self._reshaped(lambda shape: [ANY, *shape])
        return higher._joined(
            self.prelude.map(_function([self._box], lambda box: self._with_new_axis(box, higher)), boxes)
        )

    def _tensor_array_stack(self) -> Function:
        return _function([self._array], self._stacked)

    def _tensor_array_gather(self) -> Function:
        def gather(array: Expr, indices: Expr) -> Expr:
            return self._stacked(
                self._collect(_length(indices), lambda i: self.prelude.nth(array, op.take(indices, i)))
            )

        return _function([self._array, _INDICES], gather)


class StaticTensorArrayOps(TensorArrayOps):
    """`batch_dim`, if given, is how many tensors `tensor_array_stack` finds."""

    def __init__(self, prelude: Any, dtype: str, shape: Sequence[Size], batch_dim: Size | None = None) -> None:
        super().__init__(prelude, dtype)
        self.shape, self.batch_dim = shape, batch_dim

    def get_name(self, canonical: str) -> str:
        batch = [self.batch_dim] if canonical == "tensor_array_stack" and self.batch_dim not in (None, ANY) else []
        sizes = ["any" if isinstance(size, Dim) else str(size) for size in self.shape] or ["scalar"]
        suffix = "_".join([self.dtype, *map(str, batch), *sizes])
        return f"static_tensor_{suffix}_t" if canonical == "tensor_t" else f"{canonical}_{suffix}"

    def _shapes(self) -> dict[str, Sequence[Size]]:
        return {"tensor_constructor": self.shape}

    def _reshaped(self, change: Callable[[list[Size]], list[Size]]) -> TensorArrayOps:
        return StaticTensorArrayOps(self.prelude, self.dtype, change(list(self.shape)))

    def _tensor_get_data(self) -> Function:
        return _function([self._box], lambda box: self._unwrap(box, _ALL_RANKS, lambda x, _: x))

    def _tensor_array_unstack(self) -> Function:
        return self._unstack(self.shape)

    def _tensor_array_stack(self) -> Function:
        if (count := self.batch_dim) is None or count is ANY:
            return super()._tensor_array_stack()
        unsized, sized = (self._reshaped(lambda shape, n=n: [n, *shape]) for n in (ANY, count))  # type: ignore[misc]
        return _function([self._array], lambda array: unsized._unwrap(self._stacked(array), _ALL_RANKS, sized._wrap))

    def define_tensor_array_scatter(self, indices_shape: object = None, force_update: bool = False) -> None:
        """The function takes any number of indices, so their shape does not matter."""
        self.get_global_var("tensor_array_scatter")

    def define_tensor_array_split(
        self, value_shape: Sequence[Size] | None = None, lengths_shape: object = None, force_update: bool = False
    ) -> None:
        """Make `tensor_array_split` take a box of `value_shape`."""
        if force_update or self.get_name("tensor_array_split") not in self._module:
            source = self._reshaped(lambda shape: list(value_shape or shape))
            self._module[self.get_name("tensor_array_split")] = self._tensor_array_split(source)
