"""Tensor expressions and schedules as JSON.

It is a table of nodes `[kind, part, ...]`. A part is a plain value, a list of parts, or an earlier `{"node": n}`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from baton.base import dims, dtypes
from baton.base.errors import BatonError, FormatError, UnsupportedError
from baton.ir import loops
from baton.ir.te.formulas import ComputeOp, PlaceholderOp, placeholder
from baton.ir.te.reducers import CommReducer
from baton.ir.te.tensor import Operation, Read, Reduce, Tensor
from baton.ir.te.variables import IterVar, Var
from baton.te.buffers import Text
from baton.te.computing import untagged
from baton.te.recurrence import ScanOp, scan
from baton.te.schedule import Schedule, in_order
from baton.te.stage import Fuse, IterVarAttr, Singleton, Split, Stage

_FORMAT, _VERSION = "baton.te", 1
STORED = (Tensor, Operation, Schedule)


def _known(name: Any) -> str:
    if name not in dtypes.ALL:
        raise ValueError(f"{name!r} is not an element type")
    return str(name)


def _apply(dtype: str, operation: str, args: list[loops.Expr]) -> loops.Expr:
    if not operation.isidentifier() or not all(isinstance(arg, loops.Expr) for arg in args):
        raise ValueError(f"{operation!r} is not an operation on values")
    return loops.Apply(_known(dtype), 1, operation, tuple(args))


def _stage(origin: Operation, op: Operation, scope: str, inlined: bool, *lists: Any) -> Stage:
    stage = Stage(origin, scope)
    stage.op, stage.is_inlined = op, inlined
    stage.all_iter_vars, stage.leaf_iter_vars, stage.relations, notes = lists
    stage.iter_var_attrs = {
        axis: IterVarAttr(kind, thread, None, list(map(Text, keys)), values)
        for axis, kind, thread, keys, values in notes
    }
    return stage


def _schedule(outputs: list[Operation], stages: list[Stage], sites: list[Any], others: list[Any]) -> Schedule:
    schedule = Schedule(outputs)
    schedule.stages, schedule.stage_map = stages, dict(others)
    for stage, (parent, axis) in zip(stages, sites, strict=True):
        stage.is_output, stage.attach_stage, stage.attach_ivar = stage.origin_op in outputs, parent, axis
    return schedule


def _scan(init: Any, update: Any, states: Any, name: str, tag: str, attrs: Any, axis: IterVar) -> ScanOp:
    made = scan(init, update, states, None, name, tag, dict(attrs))
    op: ScanOp = (made[0] if isinstance(made, tuple) else made).op
    op.scan_axis, op.axis = axis, (axis,)
    return op


_MAKERS: dict[str, Callable[..., Any]] = {
    "var": Var,
    "axis": IterVar,
    "sum": lambda *terms: sum(dims.product(factors) for factors in terms),
    "floordiv": lambda a, b: a // b,
    "extreme": dims.Extreme,
    "const": lambda dtype, value: loops.const(float(value) if isinstance(value, str) else value, _known(dtype)),
    "index": loops.index,
    "nonnegative": lambda size: loops.NonNegative("bool", 1, size),
    "apply": _apply,
    "branch": loops.branch,
    "checked": loops.checked,
    "operand": lambda dtype: loops.Var(_known(dtype), 1),
    "read": lambda tensor, indices: tensor(*indices),
    "combiner": lambda *parts: CommReducer(*map(tuple, parts)),
    "reduce": lambda axes, sources, identities, combine, result, init: Reduce(
        sources[result].dtype, 1, tuple(axes), tuple(sources), tuple(identities), combine, result, tuple(init)
    ),
    "tensor": lambda op, number: op.output(number),
    "placeholder": lambda *parts: placeholder(*parts).op,
    "compute": lambda name, axes, body, tag, attrs: ComputeOp(name, axes, body, tag, dict(attrs)),
    "scan": _scan,
    "split": Split,
    "fuse": Fuse,
    "singleton": Singleton,
    "stage": _stage,
    "schedule": _schedule,
}


class _Writer:
    def __init__(self) -> None:
        self._combiners: dict[Any, CommReducer] = {}

    def parts(self, x: Any) -> list[Any]:
        match x:
            case IterVar():
                return ["axis", x.name, x.extent, x.iter_type, x.start, x.thread_tag]
            case dims.Symbol():
                return ["var", x.name, getattr(x, "dtype", "int32")]
            case dims.FloorDiv():
                return ["floordiv", x.numerator, x.divisor]
            case dims.Extreme():
                return ["extreme", x.kind, *x.operands]
            case dims.Dim() if x is not dims.ANY:
                return ["sum", *([factor, *atoms] for atoms, factor in x.terms.items())]
            case loops.Const():  # JSON has no infinity.
                return ["const", x.dtype, repr(x.value) if isinstance(x.value, float) else x.value]
            case loops.Index() | loops.NonNegative():
                return ["index" if isinstance(x, loops.Index) else "nonnegative", x.value]
            case loops.Apply():
                return ["apply", x.dtype, x.operation, x.args]
            case loops.Branch():
                return ["branch", x.condition, x.then, x.otherwise]
            case loops.Checked():
                return ["checked", x.value, x.ok, x.fault]
            case loops.Var():
                return ["operand", x.dtype]
            case Read():
                return ["read", x.tensor, x.indices]
            case CommReducer():
                return ["combiner", x.lhs, x.rhs, x.result]
            case Reduce():
                if x.combine not in self._combiners:
                    self._combiners[x.combine] = CommReducer.of(x.combine, [source.dtype for source in x.sources])
                return ["reduce", x.axes, x.sources, x.identities, self._combiners[x.combine], x.result, x.init]
            case Tensor() if hasattr(x, "op"):
                return ["tensor", x.op, x.value_index]
            case PlaceholderOp():
                return ["placeholder", x.shape, x.dtype, x.name]
            case ComputeOp() if type(x) is ComputeOp:
                return ["compute", x.name, x.axis, x.body, x.tag, list(x.attrs.items())]
            case ScanOp():
                return [
                    "scan",
                    x.init,
                    x.update,
                    x.state_placeholder,
                    x.name,
                    x.tag,
                    list(x.attrs.items()),
                    x.scan_axis,
                ]
            case Split():
                return ["split", x.parent, x.outer, x.inner, x.factor, x.nparts, x.disable_predication]
            case Fuse():
                return ["fuse", x.outer, x.inner, x.fused]
            case Singleton():
                return ["singleton", x.iter]
            case Stage() if not any(each.tensor_intrin for each in x.iter_var_attrs.values()):
                notes = [
                    [
                        axis,
                        each.iter_type,
                        each.bind_thread,
                        [key.value for key in each.pragma_keys],
                        each.pragma_values,
                    ]
                    for axis, each in x.iter_var_attrs.items()
                ]
                lists = x.all_iter_vars, x.leaf_iter_vars, x.relations, notes
                return ["stage", x.origin_op, x.op, x.scope, x.is_inlined, *lists]
            case Schedule():
                sites = [[stage.attach_stage, stage.attach_ivar] for stage in x.stages]
                return ["schedule", x.outputs, x.stages, sites, list(x.stage_map.items())]
        raise UnsupportedError(f"{x!r} cannot be saved: of tensor expressions, all but externs and intrinsics can")


def _is_plain(part: Any) -> bool:
    return part is None or part is dims.ANY or isinstance(part, str | int | float)


def _nodes(part: Any) -> Iterator[Any]:
    if isinstance(part, tuple | list):
        for each in part:
            yield from _nodes(each)
    elif not _is_plain(part):
        yield part


def to_json(root: Tensor | Operation | Schedule) -> str:
    writer = _Writer()
    numbers = {node: number for number, node in enumerate(in_order([root], lambda x: _nodes(writer.parts(x))))}

    def written(part: Any) -> Any:
        if isinstance(part, tuple | list):
            return list(map(written, part))
        return {} if part is dims.ANY else part if _is_plain(part) else {"node": numbers[part]}

    nodes = ",\n".join(json.dumps(written(writer.parts(node))) for node in numbers)
    return f'{{"format": "{_FORMAT}", "version": {_VERSION}, "nodes": [\n{nodes}\n]}}'


def is_stored(text: object) -> bool:
    head = (
        text[:100].decode(errors="replace") if isinstance(text, bytes) else text[:100] if isinstance(text, str) else ""
    )
    return f'"{_FORMAT}"' in head


def from_json(text: str | bytes) -> Any:
    """The last node of the table."""
    nodes: list[Any] = []

    def read(part: Any) -> Any:
        if isinstance(part, Mapping):
            return nodes[part["node"]] if part else dims.ANY
        return list(map(read, part)) if isinstance(part, list) else part

    try:
        if (stored := json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text))[
            "version"
        ] != _VERSION:
            raise UnsupportedError(f"it has version {stored['version']}, and this release reads version {_VERSION}")
        with untagged():
            for kind, *parts in stored["nodes"]:
                nodes.append(_MAKERS[kind](*map(read, parts)))
        if not isinstance(nodes[-1], STORED):
            raise ValueError("it holds no tensor, operation or schedule")
    except (
        BatonError,
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        StopIteration,
        TypeError,
        ValueError,
    ) as error:
        raise FormatError(f"the tensor expression cannot be read: {error}") from error
    return nodes[-1]
