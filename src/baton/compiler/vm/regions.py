"""Compiling the regions of a program: once for all shapes where that can be done, and otherwise as shapes turn up."""

from collections.abc import Callable, Container, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

from baton import ir
from baton.base.dims import Dim
from baton.base.errors import OpenSizeError
from baton.base.precision import Precision
from baton.base.progress import quiet
from baton.base.target import Target
from baton.compiler import driver, shapes
from baton.compiler.control import is_control
from baton.compiler.driver import Sources
from baton.compiler.options import Options
from baton.compiler.vm.statements import Graph
from baton.ir import Expr, Function, IRModule, Var
from baton.ir.signature import input_specs
from baton.ir.table import reader, writer
from baton.runtime.artifact import Artifact
from baton.runtime.offloaded import Offloaded
from baton.runtime.origin import Shapes
from baton.runtime.region import Deferred

_SMALL = 64  # Elements of a constant that is told from others by its value.


class Regions:
    """Plans one region for all the graphs that are the same. Those that are `deciding` stay in float32."""

    def __init__(self, options: Options, deciding: Container[Graph] = ()) -> None:
        self._options, self._deciding = options, deciding
        self._numbers: dict[Hashable, int] = {}
        self.planned: list[Artifact | Deferred | Offloaded] = []
        self.sources: list[Sources] = []

    def number(self, graph: Graph | Offloaded) -> int:
        if isinstance(graph, Offloaded):
            return self._enter(id(graph), lambda: (graph, {}))
        function = _outline(graph)
        options = replace(self._options, precision="float32") if graph in self._deciding else self._options
        key = _fingerprint(function), options.precision
        return self._enter(key, lambda: self._plan(function, graph.needs_shapes, options))

    def _enter(self, key: Hashable, plan: Callable[[], tuple[Artifact | Deferred | Offloaded, Sources]]) -> int:
        number = self._numbers.setdefault(key, len(self.planned))
        if number == len(self.planned):
            region, sources = plan()
            self.planned.append(region)
            self.sources.append(sources)
        return number

    def _plan(self, function: Function, needs_shapes: bool, options: Options) -> tuple[Artifact | Deferred, Sources]:
        if not needs_shapes:
            try:
                return driver.plan_graph(function, options)
            except OpenSizeError:  # Any rule or template may need a fixed size.
                symbolic = any(shapes.is_open(param.checked_type, Dim) for param in function.params)
                if not symbolic or any(map(is_control, ir.post_order(function))):
                    raise
        build = partial(_build_for, function, options.telling(quiet))
        return Deferred(input_specs(function), build, partial(writer.to_json, function), options.precision), {}


def _outline(graph: Graph) -> Function:
    params: dict[str, Var] = {}
    for position, value in enumerate(graph.inputs):
        name = value.name_hint if isinstance(value, Var) else "value"
        while name in params:
            name += f"#{position}"
        params[name] = Var(name, value.checked_type)
    body = ir.substitute(ir.Tuple(graph.outputs), dict(zip(graph.inputs, params.values(), strict=True)))
    return Function(params.values(), body)


def _fingerprint(function: Function) -> Hashable:
    numbers: dict[Expr, int] = {}
    parts: list[tuple[Any, ...]] = []
    for node in ir.post_order(function):
        if isinstance(node, ir.Constant):
            detail: Hashable = node.value.tobytes() if node.value.size <= _SMALL else node
        else:
            detail = (node.attrs, node.span) if isinstance(node, ir.Call) else getattr(node, "index", None)
        name = node.name_hint if isinstance(node, Var) else None
        parts.append((type(node), name, detail, node.known_type, tuple(numbers[child] for child in node.children)))
        numbers[node] = len(numbers)
    return tuple(parts)


def _build_for(function: Function, options: Options, input_shapes: Shapes) -> Artifact:
    named = {param.name_hint: shape for param, shape in zip(function.params, input_shapes, strict=True)}
    return driver.build(IRModule({"main": shapes.specialize(function, named)}), options)


def build_stored(source: str, target: Target, precision: Precision, input_shapes: Shapes) -> Artifact:
    """What a deferred region that was read from a file calls."""
    return _build_for(reader.from_json(source), Options(target, precision), input_shapes)
