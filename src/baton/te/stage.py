"""The schedule of one operation: its loops, their order and kinds, and where it is computed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from baton.base import dims
from baton.base.dims import Size
from baton.base.errors import ScheduleError
from baton.ir.te.formulas import ComputeOp
from baton.ir.te.tensor import Operation
from baton.ir.te.variables import IterVar, as_size
from baton.te.buffers import Text
from baton.te.intrinsic import TensorComputeOp, TensorIntrin

_KINDS = {IterVar.Unrolled: "unrolled", IterVar.Vectorized: "vectorized", IterVar.Parallelized: "parallel"}
_KINDS |= {IterVar.Tensorized: "tensorized", IterVar.ThreadIndex: "bound to a thread"}


@dataclass(frozen=True, eq=False)
class Split:
    parent: IterVar
    outer: IterVar
    inner: IterVar
    factor: Size | None
    nparts: Size | None
    disable_predication: bool = False


@dataclass(frozen=True, eq=False)
class Fuse:
    outer: IterVar
    inner: IterVar
    fused: IterVar


@dataclass(frozen=True, eq=False)
class Singleton:
    iter: IterVar


@dataclass
class IterVarAttr:
    iter_type: int = IterVar.DataPar
    bind_thread: IterVar | None = None
    tensor_intrin: TensorIntrin | None = None
    pragma_keys: list[Text] = field(default_factory=list)
    pragma_values: list[Any] = field(default_factory=list)


def _parts(extent: Size, factor: Size | None, nparts: Size | None) -> tuple[Size, Size]:
    """The extents of the outer and the inner loop of a split."""
    if factor is not None:
        return dims.ceildiv(extent, factor), factor
    assert nparts is not None
    return nparts, dims.ceildiv(extent, nparts)


class Stage:
    """`op` is what it computes now, after any `cache_write` or `rfactor`; `origin_op` is what it was made for."""

    def __init__(self, op: Operation, scope: str = "") -> None:
        self.origin_op, self.scope, self.is_output = op, scope, False
        self.is_inlined = False
        self.attach_stage: Stage | None = None
        self.attach_ivar: IterVar | None = None
        self.reset(op)

    def reset(self, op: Operation) -> None:
        """Compute `op` instead, in the loops that it comes with."""
        self.op = op
        self.relations: list[Split | Fuse | Singleton] = []
        self.iter_var_attrs: dict[IterVar, IterVarAttr] = {}
        self.all_iter_vars = [*op.axis, *op.reduce_axis]
        self.leaf_iter_vars = list(self.all_iter_vars)
        if isinstance(op, TensorComputeOp):
            outer, start = op.outer_loops, self.fuse()
            self.leaf_iter_vars = [*outer, start, *(axis for axis in op.axis + op.reduce_axis if axis not in outer)]
            self.tensorize(start, op.intrin)

    def __repr__(self) -> str:
        return f"Stage({self.op.name})"

    def same_as(self, other: object) -> bool:
        return self is other

    def place(self, axis: IterVar) -> int:
        """The depth of the loop over `axis`."""
        for depth, leaf in enumerate(self.leaf_iter_vars):
            if leaf is axis:
                return depth
        loops = f"its loops are {', '.join(leaf.name for leaf in self.leaf_iter_vars) or 'none'}"
        if any(axis is known for known in self.all_iter_vars):
            raise ScheduleError(f"{axis} of {self.op.name} has already been split or fused; {loops}")
        hint = f", in s[{self.origin_op.name}].op.axis and .reduce_axis" if self.op is not self.origin_op else ""
        raise ScheduleError(f"{axis!r} is not an axis of {self.op.name}; {loops}{hint}")

    def _replace(self, old: Sequence[IterVar], new: Sequence[IterVar], relation: Split | Fuse) -> None:
        depth = self.place(old[0])
        for axis in old:
            if axis in self.iter_var_attrs:
                raise ScheduleError(f"{axis} of {self.op.name} is already annotated; split and fuse loops first")
        self.leaf_iter_vars[depth : depth + len(old)] = new
        self.all_iter_vars += new
        self.relations.append(relation)

    def split(
        self, parent: IterVar, factor: Size | None = None, nparts: Size | None = None, disable_predication: bool = False
    ) -> tuple[IterVar, IterVar]:
        """An outer and an inner loop, with `factor` iterations of the inner or `nparts` of the outer.

        `disable_predication` promises that they fit the axis exactly.
        """
        self._check_order(parent, "split")
        if (factor is None) == (nparts is None):
            raise ScheduleError("split takes either factor or nparts")
        factor, nparts = (None if size is None else as_size(size) for size in (factor, nparts))
        if any(size is not None and dims.nonnegative(-size) for size in (factor, nparts)):
            raise ScheduleError(
                f"{parent} cannot be split by {nparts if factor is None else factor}; it must be positive"
            )
        outer, inner = (
            IterVar(f"{parent.name}_{part}", extent, parent.iter_type)
            for part, extent in zip(("outer", "inner"), _parts(parent.extent, factor, nparts), strict=True)
        )
        self._replace([parent], [outer, inner], Split(parent, outer, inner, factor, nparts, disable_predication))
        return outer, inner

    def fuse(self, *args: IterVar) -> IterVar:
        """One loop in place of several neighbours. Given none, a new outermost loop of one iteration."""
        if not args:
            self.leaf_iter_vars.insert(0, single := IterVar("singleton", 1))
            self.all_iter_vars.append(single)
            self.relations.append(Singleton(single))
            return single
        depths = [self.place(axis) for axis in args]
        if sorted(depths) != list(range(min(depths), min(depths) + len(args))):
            raise ScheduleError(f"{self.op.name} can fuse only loops that are neighbours, and {args} are not")
        if len({axis.iter_type for axis in args}) > 1:
            raise ScheduleError(f"{self.op.name} cannot fuse an axis of its result with one that it reduces: {args}")
        outer, *rest = sorted(args, key=self.place)
        for inner in rest:
            fused = IterVar(f"{outer.name}_{inner.name}_fused", outer.extent * inner.extent, outer.iter_type)
            self._replace([outer, inner], [fused], Fuse(outer, inner, fused))
            outer = fused
        return outer

    def reorder(self, *args: IterVar) -> None:
        """Put these loops in this order, in the places that they take up now."""
        for axis in args:
            self._check_order(axis, "reordered")
        depths = sorted(set(map(self.place, args)))
        if len(depths) != len(args):
            raise ScheduleError(f"the order {args} of {self.op.name} names a loop twice")
        for depth, axis in zip(depths, args, strict=True):
            self.leaf_iter_vars[depth] = axis

    def tile(self, x_parent: IterVar, y_parent: IterVar, x_factor: Size, y_factor: Size) -> tuple[IterVar, ...]:
        """Split both. The loops come in the order x outer, y outer, x inner, y inner."""
        (x_outer, x_inner), (y_outer, y_inner) = self.split(x_parent, x_factor), self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def _check_order(self, axis: IterVar, what: str) -> None:
        self.place(axis)
        if axis.iter_type == IterVar.Ordered:
            raise ScheduleError(f"{axis} of {self.op.name} is the axis of a scan, and cannot be {what}")

    def _mark(self, axis: IterVar, kind: int) -> IterVarAttr:
        self._check_order(axis, _KINDS[kind])
        if kind in (IterVar.Vectorized, IterVar.Parallelized) and axis.iter_type == IterVar.CommReduce:
            raise ScheduleError(
                f"{self.op.name} reduces over {axis}, so that loop cannot be {_KINDS[kind]}; "
                "rfactor makes it an axis of a result"
            )
        attrs = self.iter_var_attrs.setdefault(axis, IterVarAttr())
        if attrs.iter_type == IterVar.Tensorized:
            raise ScheduleError(f"{axis} of {self.op.name} is already tensorized")
        attrs.iter_type = kind
        return attrs

    def vectorize(self, var: IterVar) -> None:
        self._mark(var, IterVar.Vectorized)

    def unroll(self, var: IterVar) -> None:
        self._mark(var, IterVar.Unrolled)

    def parallel(self, var: IterVar) -> None:
        self._mark(var, IterVar.Parallelized)

    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Give each iteration of a loop to a thread of an accelerator. A CPU runs them one after another."""
        if not isinstance(thread_ivar, IterVar) or thread_ivar.iter_type != IterVar.ThreadIndex:
            raise ScheduleError(f"a loop is bound to a te.thread_axis, not to {thread_ivar!r}")
        self._mark(ivar, IterVar.ThreadIndex).bind_thread = thread_ivar

    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """Replace the loop over `var`, and those inside it, by an intrinsic that computes the same."""
        if not isinstance(tensor_intrin, TensorIntrin):
            raise ScheduleError(f"tensorize takes what decl_tensor_intrin gives, not {tensor_intrin!r}")
        self._mark(var, IterVar.Tensorized).tensor_intrin = tensor_intrin

    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Leave a note on a loop, for the target. "unroll" and "vectorize" do as the methods do."""
        if pragma_type in ("unroll", "vectorize"):
            getattr(self, pragma_type)(var)
            return
        self.place(var)
        attrs = self.iter_var_attrs.setdefault(var, IterVarAttr())
        attrs.pragma_keys.append(Text(pragma_type))
        attrs.pragma_values.append(pragma_value)

    def set_scope(self, scope: str) -> None:
        """Name the kind of memory that holds the result."""
        self.scope = scope

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """In each iteration of that loop of `parent`, compute just the part that the iteration reads."""
        if not isinstance(parent, Stage):
            raise ScheduleError(f"compute_at takes a stage, such as s[C], not {parent!r}")
        if not any(scope is axis for axis in parent.all_iter_vars):
            parent.place(scope)
        self._check_movable("computed inside a loop")
        self.is_inlined, self.attach_stage, self.attach_ivar = False, parent, scope

    def compute_inline(self) -> None:
        """Keep no result: whatever reads an element works it out."""
        self._check_movable("inlined")
        if isinstance(self.op, TensorComputeOp) or self.op.reduce_axis or hasattr(self.op.outputs[0].body, "combine"):
            raise ScheduleError(f"{self.op.name} is a reduction or an intrinsic, and cannot be inlined; use compute_at")
        self.is_inlined, self.attach_stage, self.attach_ivar = True, None, None

    def compute_root(self) -> None:
        """Compute the whole result before anything reads it, as by default."""
        self.is_inlined, self.attach_stage, self.attach_ivar = False, None, None

    def _check_movable(self, what: str) -> None:
        if not isinstance(self.op, ComputeOp):
            raise ScheduleError(f"{self.op.name} is not a te.compute, and cannot be {what}")

    def leaf_for(self, axis: IterVar) -> IterVar:
        """The innermost loop that `axis` has become."""
        heirs = {axis}
        for relation in self.relations:
            if isinstance(relation, Split) and relation.parent in heirs:
                heirs |= {relation.outer, relation.inner}
            elif isinstance(relation, Fuse) and not heirs.isdisjoint((relation.outer, relation.inner)):
                heirs.add(relation.fused)
        if not (leaves := [leaf for leaf in self.leaf_iter_vars if leaf in heirs]):
            self.place(axis)
        return leaves[-1]

    def extents(self, roots: Mapping[IterVar, Size]) -> dict[IterVar, Size]:
        """The extent of every axis and loop, given those of the operation's own axes."""
        extents = dict(roots)
        for each in self.relations:
            if isinstance(each, Split):
                extents[each.outer], extents[each.inner] = _parts(extents[each.parent], each.factor, each.nparts)
            elif isinstance(each, Fuse):
                extents[each.fused] = extents[each.outer] * extents[each.inner]
            else:
                extents[each.iter] = 1
        return extents

    def positions(self, counters: Mapping[IterVar, Size], extents: Mapping[IterVar, Size]) -> dict[IterVar, Size]:
        """Where every axis stands, counting from 0, when the loops are at `counters`."""
        positions = dict(counters)
        for each in reversed(self.relations):
            if isinstance(each, Split) and each.outer in positions:
                positions[each.parent] = positions[each.outer] * extents[each.inner] + positions[each.inner]
            elif isinstance(each, Fuse) and each.fused in positions:
                positions[each.outer] = positions[each.fused] // extents[each.inner]
                positions[each.inner] = positions[each.fused] % extents[each.inner]
        return positions

    def ragged(self, extents: Mapping[IterVar, Size]) -> list[Split]:
        """The splits whose loops may run past the end of their axis."""
        splits = [each for each in self.relations if isinstance(each, Split)]
        return [each for each in splits if extents[each.outer] * extents[each.inner] != extents[each.parent]]
