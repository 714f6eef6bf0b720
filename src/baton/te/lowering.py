"""From a schedule to statements.

Stages are sized from the outputs backward, since what one computes is what its readers need. Then each is written
inside the loop that it is attached to.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import ArgumentError, ScheduleError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te import rewriting
from baton.ir.te.filling import ExternOp
from baton.ir.te.formulas import PlaceholderOp
from baton.ir.te.tensor import Read, Reduce, Tensor
from baton.ir.te.variables import IterVar, Var
from baton.te import bounds
from baton.te.binding import Binding
from baton.te.bounds import Span
from baton.te.buffers import Buffer, allocation, row_major
from baton.te.computing import Scalar
from baton.te.nest import Loop, Nest, counters
from baton.te.placement import Placement
from baton.te.recurrence import ScanOp
from baton.te.safety import check_symbols, covers
from baton.te.schedule import Schedule
from baton.te.stage import Stage
from baton.te.statements import Allocate, BufferStore, Builtin, LetStmt, PrimFunc, Stmt, sequence
from baton.te.tensorize import tensorized


class LoweredModule(dict[str, PrimFunc]):
    """Functions by name. It prints as their text."""

    def script(self) -> str:
        return "\n\n".join(function.script() for function in self.values())

    __repr__ = __str__ = script


class Lowering:
    def __init__(self, schedule: Schedule, arguments: Mapping[Tensor, Buffer], numbers: Iterable[Symbol] = ()) -> None:
        # A number that is in no argument's shape may be negative, which a symbol is otherwise taken not to be.
        sizes = {symbol for tensor in arguments for size in tensor.shape for symbol in dims.symbols(size)}
        self._signed = {number: Symbol.fresh(number.name) for number in numbers if number not in sizes}
        for twin in self._signed.values():
            twin.is_nonnegative = False
        self._plan = Placement(schedule, arguments, self._signed)
        self._memory: dict[Tensor, tuple[Buffer, Sequence[Size]]] = {}  # With the indices of its first element.
        self._own: defaultdict[Stage, list[Tensor]] = defaultdict(list)  # What each stage has to allocate.
        for tensor, buffer in arguments.items():
            self._memory[self._plan.known(tensor)] = buffer, (0,) * tensor.ndim
        self.nests: dict[Stage, Nest] = {}
        for stage in reversed(self._plan.stages):
            self._size(stage)

    def _size(self, stage: Stage) -> None:
        plan, op, outer = self._plan, stage.op, list[Loop]()
        if parent := plan.parents.get(stage):
            around = self.nests[parent[0]]
            outer = [*around.outer, *around.loops[: parent[0].place(parent[1]) + 1]]
        region = [Span(axis.start, axis.extent - 1) for axis in op.axis]
        if stage in plan.updates:
            region[0] = Span(self.nests[plan.updates[stage]].values[plan.updates[stage].op.axis[0]], 0)
        elif outer or self._is_private(stage):
            region = self._needed(stage, outer)
        self.nests[stage] = Nest(stage, outer, region, plan.bodies.get(stage, ()))
        for tensor in stage.origin_op.outputs:
            if tensor in self._memory:
                continue
            box = region if stage in plan.bodies else [Span(0, size - 1) for size in tensor.shape]
            buffer = allocation([each.reach + 1 for each in box], tensor.dtype, tensor.name, stage.scope)
            self._memory[tensor] = buffer, [each.start for each in box]
            self._own[stage].append(tensor)
        if isinstance(op, ScanOp):
            for result, *aliases in zip(op.outputs, op.init, op.update, op.state_placeholder, strict=True):
                self._memory |= {plan.known(alias): self._memory[result] for alias in aliases}

    def _is_private(self, stage: Stage) -> bool:
        """Whether only formulas see its results, so that what they do not read need not be computed."""
        is_kept = stage.is_output or any(tensor in self._memory for tensor in stage.origin_op.outputs)
        return not is_kept and all(each in self._plan.bodies for each in (stage, *self._plan.readers[stage]))

    def _needed(self, stage: Stage, outer: Sequence[Loop]) -> list[Span]:
        """What the readers of `stage` read of it in one iteration of the loops `outer`."""
        name, shape, accesses = stage.op.name, stage.op.outputs[0].shape, []
        for reader in self._plan.readers[stage]:
            nest = self.nests.get(reader)
            if nest is None or reader not in self._plan.bodies or (outer and outer[-1] not in nest.outer + nest.loops):
                raise ScheduleError(
                    f"{name} is computed at {outer[-1].axis}, and {reader.op.name} reads it outside that loop"
                )
            accesses += _accesses(stage, nest.formulas(outer))
        if any(tensor in self._memory for tensor in stage.origin_op.outputs):
            is_shared = any(loop.attrs.iter_type == IterVar.Parallelized for loop in outer)
            sure = [nest for nest in map(self.nests.get, self._plan.readers[stage]) if nest and not nest.outer]
            if is_shared or not any(covers(shape, _accesses(stage, nest.formulas([]))) for nest in sure):
                why = "threads would share it" if is_shared else "only a part of it may be written"
                raise ScheduleError(f"{name} is an argument, and cannot be computed at {outer[-1].axis}: {why}")
        return bounds.region(shape, accesses, counters(outer))

    def _read(self, tensor: Tensor, indices: Sequence[Any]) -> Expr:
        buffer, origin = self._place(tensor)
        return buffer(*(index if start == 0 else index - start for index, start in zip(indices, origin, strict=True)))

    def _place(self, tensor: Tensor) -> tuple[Buffer, Sequence[Size]]:
        if (known := self._plan.known(tensor)) not in self._memory:
            raise ScheduleError(f"the kernel reads {tensor.name}, which is not among its arguments")
        return self._memory[known]

    def statement(self, where: tuple[Stage, IterVar] | None = None, rest: Sequence[Stmt] = ()) -> Stmt:
        """The stages that are attached to the loop `where`, or to none, and then `rest`."""
        stages = self._plan.attached[where]
        body = sequence([*map(self._written, stages), *rest])
        for tensor in (tensor for stage in stages for tensor in self._own[stage]):
            body = Allocate(self._memory[tensor][0], body, tensor)
        return body

    def _written(self, stage: Stage) -> Stmt:
        op, nest = stage.op, self.nests[stage]

        def attach(loop: Loop, body: Stmt) -> Stmt:
            return self.statement((stage, loop.axis), [body]) if self._plan.attached[stage, loop.axis] else body

        if isinstance(op, ExternOp):
            return self._extern(op)
        if isinstance(op, ScanOp):
            return nest.wrapped(nest.loops, sequence([]), [], attach)
        body = [rewriting.substitute(each, nest.values, self._read) for each in nest.body]
        places: Any = [self._read(tensor, [nest.values[a] for a in op.axis]) for tensor in stage.origin_op.outputs]
        depth = next((d for d, loop in enumerate(nest.loops) if loop.attrs.tensor_intrin), len(nest.loops))
        if depth == len(nest.loops):
            start, work = _stores(places, body)
        else:
            if any(self._plan.attached[stage, loop.axis] for loop in nest.loops[depth:]):
                raise ScheduleError(f"a stage is computed inside the loops of {op.name} that an intrinsic replaces")
            start, work = tensorized(nest, depth, places, body)
            work = nest.loops[depth].annotated(work)
        first = next((d for d, loop in enumerate(nest.loops[:depth]) if loop.reduces), depth)
        outer, inner = nest.loops[:first], nest.loops[first:depth]
        work = nest.wrapped(inner, work, outer, attach)
        if start is not None:
            work = sequence([nest.wrapped([loop for loop in inner if not loop.reduces], start, outer), work])
        return nest.guarded(nest.wrapped(outer, work, [], attach))

    def _extern(self, op: ExternOp) -> Stmt:
        memories = [self._place(tensor)[0] for tensor in op.inputs + op.outputs]
        if op.body is None:
            return Builtin(op.outputs[0], memories[-1], tuple(zip(op.inputs, memories, strict=False)))
        binding = Binding(op.name, self._signed, free=False)
        for declared, memory in zip(op.input_placeholders + op.output_placeholders, memories, strict=True):
            binding.bind(declared, memory, (0,) * memory.ndim, memory.shape)
        return binding.statement(op.body)

    def function(self, name: str, params: Sequence[Buffer | Symbol]) -> PrimFunc:
        written = {self._memory[tensor][0] for stage in self.nests for tensor in stage.origin_op.outputs}
        outputs = tuple(param for param in params if isinstance(param, Buffer) and param in written)
        conditions = tuple(condition for nest in self.nests.values() for condition in nest.conditions)
        body = self.statement()
        for number, twin in self._signed.items():
            body = LetStmt(twin, loops.index(number), body)
        return PrimFunc(name, tuple(params), outputs, body, conditions)


def _accesses(stage: Stage, formulas: Sequence[Expr]) -> list[tuple[Size | Expr, ...]]:
    return [read.indices for read in rewriting.reads(*formulas) if read.tensor.op is stage.origin_op]


def _stores(places: Sequence[Read], body: Sequence[Expr]) -> tuple[Stmt | None, Stmt]:
    """The start of the accumulators, if it is a reduction, and the work of one iteration of the loops."""

    def stored(values: Sequence[Expr]) -> Stmt:
        pairs: Any = zip(places, values, strict=True)
        return sequence([BufferStore(place.tensor, value, place.indices) for place, value in pairs])

    if not isinstance(reduction := body[0], Reduce):
        return None, stored(body)
    if len(places) != len(reduction.sources):
        raise ScheduleError(f"the formula of {places[0].tensor.name} must give all the results of its reduction")
    results: Any = [each.result for each in body]  # type: ignore[attr-defined]
    accumulators = [places[results.index(number)] for number in range(len(places))]
    starts, values = reduction.init or reduction.identities, reduction.combine(accumulators, reduction.sources)
    if len(places) == 1:
        return stored(starts), stored(values)
    held = [loops.Var(value.dtype, 1) for value in values]  # Each new total may depend on all the old ones.
    work = stored([held[number] for number in results])
    for variable, value in zip(held, values, strict=True):
        work = LetStmt(variable, value, work)
    return stored([starts[number] for number in results]), work


def _parameter(argument: Any, binds: Mapping[Tensor, Buffer]) -> tuple[Tensor | None, Buffer | Symbol]:
    if isinstance(argument, Var):
        return None, argument
    if isinstance(argument, Buffer):
        argument = next((tensor for tensor, buffer in binds.items() if buffer is argument), None)
    tensor = argument.tensor if isinstance(argument, Scalar) else argument
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"the arguments of a kernel are tensors and variables, not {argument!r}")
    if (bound := binds.get(tensor)) and (bound.shape, bound.dtype) != (tensor.shape, tensor.dtype):
        raise ArgumentError(f"{tensor.name} is bound to a buffer of another shape or element type")
    if bound and any(
        isinstance(a, int) and a != b for a, b in zip(bound.strides, row_major(bound.shape), strict=False)
    ):
        raise ArgumentError(
            f"{tensor.name} is bound to a buffer with gaps, and the arguments of a kernel are row-major"
        )
    return tensor, allocation(tensor.shape, tensor.dtype, tensor.name)


def lower(
    inp: Schedule,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Mapping[Tensor, Buffer] | None = None,
    simple_mode: bool = False,
) -> LoweredModule:
    """The loops of a schedule, as the function `name` of `args`: the inputs and outputs, and any variables."""
    if not isinstance(inp, Schedule):
        raise ArgumentError(f"expected what te.create_schedule gives, not {inp!r}")
    if not isinstance(args, tuple | list):
        raise ArgumentError("a schedule needs the list of the kernel's arguments, such as [A, B, C]")
    parameters = [_parameter(argument, binds or {}) for argument in args]
    arguments = {tensor: buffer for tensor, buffer in parameters if tensor is not None and isinstance(buffer, Buffer)}
    if len(arguments) != sum(tensor is not None for tensor, _ in parameters):
        raise ArgumentError("a tensor is listed twice among the arguments")
    if strays := [t for t in arguments if t.op not in inp.stage_map and not isinstance(t.op, PlaceholderOp)]:
        raise ScheduleError(f"{strays[0].name} is among the arguments, and the schedule does not compute it")
    params = [param for _, param in parameters]
    function = Lowering(inp, arguments, [each for each in params if isinstance(each, Symbol)]).function(name, params)
    check_symbols(function)
    return LoweredModule({name: function})
