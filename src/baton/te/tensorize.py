"""Replacing the inner loops of a stage by an intrinsic, once it is shown to compute the same."""

from collections.abc import Sequence
from typing import Any

from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import ScheduleError
from baton.ir.loops import Expr
from baton.ir.te import rewriting
from baton.ir.te.reducers import CommReducer
from baton.ir.te.tensor import Read, Reduce
from baton.te import bounds
from baton.te.binding import Binding
from baton.te.nest import Nest, counters
from baton.te.statements import Stmt, sequence


def tensorized(nest: Nest, depth: int, places: Sequence[Read], body: Sequence[Expr]) -> tuple[Stmt | None, Stmt]:
    """What replaces the loops from `depth` on: the start of the accumulators, if outer loops reduce too, and the work.

    `body` has the formulas and `places` where their values go, both in terms of buffers and counters.
    """
    intrin, op = nest.loops[depth].attrs.tensor_intrin, nest.stage.op
    assert intrin is not None
    held, inner = counters([*nest.outer, *nest.loops[:depth]]), counters(nest.loops[depth:])
    owner = f"the intrinsic {intrin.name} at {nest.loops[depth].axis} of {op.name}"
    if any(not inner.isdisjoint(dims.symbols(margin)) for margin in nest.guards):
        raise ScheduleError(f"{owner} would run past the end of an axis; split by a factor that divides it")
    scalars = {name: dims.substitute(value, nest.values) for name, value in getattr(op, "scalar_inputs", {}).items()}
    binding, declared = Binding(owner, scalars), dict(zip(intrin.inputs, intrin.buffers, strict=False))

    accesses: dict[Any, list[Sequence[Size | Expr]]] = {}
    for read in rewriting.reads(*body):
        accesses.setdefault(read.tensor, []).append(read.indices)
    if (len(accesses), len(places)) != (len(intrin.inputs), intrin.op.num_outputs):
        raise ScheduleError(
            f"{owner} has {len(intrin.inputs)} inputs and {intrin.op.num_outputs} results, "
            f"and the stage has {len(accesses)} and {len(places)}"
        )
    operands: list[Any] = [*accesses.items(), *((place.tensor, [place.indices]) for place in places)]
    for buffer, (memory, used) in zip(intrin.buffers, operands, strict=True):
        spans = [bounds.hull((access[axis] for access in used), held) for axis in range(memory.ndim)]
        if not (box := [each for each in spans if each is not None]) == spans:
            raise ScheduleError(f"{owner} does not work on a box of {memory.name}")
        part = binding.bind(buffer, memory, [each.start for each in box], [each.reach + 1 for each in box])

    steps = [index - start for index, start in zip(places[-1].indices, part.origin, strict=True)]
    values: dict[Symbol, Any] = dict(zip(intrin.op.axis[::-1], steps[::-1], strict=False))
    values |= _reduced(nest, depth, intrin.op.reduce_axis, binding)
    iterations = dims.product(loop.extent for loop in nest.loops[depth:])
    binding.match(
        dims.product(axis.extent for axis in intrin.op.axis + intrin.op.reduce_axis), iterations, "its work", False
    )
    for own, actual in zip(intrin.op.body, body, strict=True):
        expected = rewriting.substitute(own, binding.values | values, lambda t, at: binding.read(declared[t], at))
        for a, b in zip(_parts(expected), _parts(actual), strict=False):
            if isinstance(expected, Reduce) != isinstance(actual, Reduce) or not rewriting.same(a, b):
                raise ScheduleError(f"{owner} computes {a}, and the stage {b}")

    is_partial = any(loop.reduces and loop.extent != 1 for loop in nest.loops[:depth])
    if intrin.body is not None and not is_partial:
        return None, binding.statement(intrin.body)
    if intrin.reduce_init is None or intrin.reduce_update is None:
        raise ScheduleError(f"{owner} does part of a reduction, so it needs a reset and an update statement")
    reset, update = binding.statement(intrin.reduce_init), binding.statement(intrin.reduce_update)
    return (reset, update) if is_partial else (None, sequence([reset, update]))


def _reduced(nest: Nest, depth: int, axes: Sequence[Any], binding: Binding) -> dict[Symbol, Size]:
    """The intrinsic's axes of reduction, in terms of the counters. Those of one term pair with nothing."""
    held = counters([*nest.outer, *nest.loops[:depth]])
    spans = [(nest.positions[axis], bounds.span(nest.positions[axis], held)) for axis in nest.stage.op.reduce_axis]
    moving = [(position - each.start, each.reach + 1) for position, each in spans if each and each.reach != 0]
    own = [axis for axis in axes if dims.substitute(axis.extent, binding.values) != 1]
    if len(own) != len(moving):
        raise ScheduleError(f"{binding.owner} reduces over {len(own)} axes, and the loops over {len(moving)}")
    values = {axis: axis.start for axis in axes}
    for axis, (step, extent) in zip(own, moving, strict=True):
        binding.match(axis.extent, extent, f"the extent of {axis}")
        values[axis] += step
    return values


_SAMPLES: dict[tuple[str, ...], CommReducer] = {}


def _parts(body: Expr) -> list[Expr]:
    """All that decides what a formula computes."""
    if not isinstance(body, Reduce):
        return [body]
    types = tuple(source.dtype for source in body.sources)
    sample = _SAMPLES.setdefault(types, CommReducer.of(lambda accumulators, _: accumulators, types))
    return [*body.sources, *body.combine(sample.lhs, sample.rhs), *(body.init or body.identities)]
