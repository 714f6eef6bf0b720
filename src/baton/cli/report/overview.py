"""Where each layer of a partitioned model runs, and what that leaves to each back end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.console import Group, RenderableType

from baton import ir
from baton.base import dims
from baton.base.dims import Size
from baton.base.errors import abridged
from baton.cli.report.terminal import amount, count, table
from baton.ir import Call, Expr, Function, IRModule, TensorType, Type
from baton.ir.types import describe
from baton.ops.base import flops_of

HOST = "host"
_TYPICAL_SIZE = 1  # Of a symbolic size, for the shares.
_MOST_NAMED = 3


@dataclass(frozen=True)
class LayerRow:
    name: str
    operator: str  # Empty for an input of the model.
    result: str
    sources: tuple[int, ...] = ()  # The positions of the layers that it reads.
    flops: int = 0
    subgraph: str = ""
    backend: str = HOST
    reason: str = ""  # Why it stayed on the host.


@dataclass
class Part:
    """A subgraph, or all that is left to the host."""

    name: str
    backend: str
    layers: list[LayerRow] = field(default_factory=list)
    bytes_in: int | None = None
    bytes_out: int | None = None


class Overview:
    """The layers in order of execution. A subgraph that is called twice appears twice."""

    def __init__(self, module: IRModule, reasons: Mapping[Call, str] | None = None) -> None:
        self._module, self._reasons = ir.infer_types(module), reasons or {}
        self.layers: list[LayerRow] = []
        self.open_sizes: set[str] = set()
        self._parts: dict[str, Part] = {}
        self._host = Part("", HOST)
        main = self._module["main"]
        inputs = [self._add(LayerRow(param.name_hint, "", describe(param.checked_type)), None) for param in main.params]
        self._walk(main, inputs, self._host)
        for name, function in self._module.functions.items():
            if name.name_hint != "main" and "Compiler" not in function.attrs:
                self._walk(function, [[]] * len(function.params), self._host)
        self.parts = [*self._parts.values(), self._host]
        self.flops = sum(layer.flops for layer in self.layers)

    def _add(self, layer: LayerRow, part: Part | None) -> list[int]:
        self.layers.append(layer)
        if part:
            part.layers.append(layer)
        return [len(self.layers) - 1]

    def _walk(self, function: Function, arguments: Sequence[Any], part: Part) -> Any:
        """A value is the list of the layers that made it, or a tuple of values."""
        values: dict[Expr, Any] = dict(zip(function.params, arguments, strict=True))
        nodes = ir.post_order(function.body, {node for node in ir.post_order(function.body) if _is_composite(node)})
        bound: dict[Expr, Expr] = {node.var: node.value for node in nodes if isinstance(node, ir.Let)}

        def value(node: Expr) -> Any:
            return values.get(bound.get(node, node), values.get(node, []))

        for node in nodes:
            parts = list(map(value, node.children))
            match node:
                case Call(op=ir.Op()):
                    values[node] = self._add(self._layer(node, _positions(parts), part), part)
                case Call(op=Function() as composite) if _is_composite(composite):
                    values[node] = self._walk(composite, parts[1:], part)
                case Call(op=ir.GlobalVar() as name) if "Compiler" in self._module[name].attrs:
                    values[node] = self._walk(self._module[name], parts[1:], self._subgraph(name))
                case ir.Tuple():
                    values[node] = tuple(parts)
                case ir.TupleGetItem():
                    values[node] = parts[0][node.index] if isinstance(parts[0], tuple) else parts[0]
                case ir.Let():
                    values[node] = parts[-1]
                case _ if not isinstance(node, ir.Var):
                    values[node] = _positions(parts)
        return value(function.body)

    def _layer(self, call: Call, sources: list[int], part: Part) -> LayerRow:
        flops = self._number(flops_of(call))
        name, result, reason = str(call.span or ""), describe(call.checked_type), self._reasons.get(call, "")
        return LayerRow(name, call.attrs.op.name, result, tuple(sources), flops, part.name, part.backend, reason)

    def _subgraph(self, name: ir.GlobalVar) -> Part:
        function: Function = self._module[name]
        taken = self._bytes(ir.TupleType(param.checked_type for param in function.params))
        part = Part(name.name_hint, str(function.attrs["Compiler"]), [], taken, self._bytes(function.body.checked_type))
        return self._parts.setdefault(part.name, part)

    def _bytes(self, type_: Type) -> int:
        return self._number(type_.bytes) if isinstance(type_, TensorType) else sum(map(self._bytes, type_.children))

    def _number(self, size: Size) -> int:
        if size is dims.ANY:
            self.open_sizes.add(str(size))
            return _TYPICAL_SIZE
        self.open_sizes.update(map(str, dims.symbols(size)))
        return dims.evaluate(size, dict.fromkeys(dims.symbols(size), _TYPICAL_SIZE))

    def subgraph_table(self) -> tuple[list[str], list[str], list[list[object]]]:
        """The headings of the columns of names, those of the columns of numbers, and the rows."""
        rows: list[list[object]] = []
        for part in self.parts:
            share = sum(layer.flops for layer in part.layers) / (self.flops or 1)
            crossing = ["" if size is None else amount(size, "B") for size in (part.bytes_in, part.bytes_out)]
            rows.append([part.name or "(the rest)", part.backend, len(part.layers), f"{share:.1%}", *crossing])
        return ["Subgraph", "Back end"], ["Operators", "FLOPs", "Bytes in", "Bytes out"], rows

    def host_table(self) -> tuple[list[str], list[str], list[list[object]]]:
        groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for layer in self._host.layers:
            if layer.reason:
                groups[layer.operator, layer.reason].append(layer.name)
        rows: list[list[object]] = [
            [*key, abridged([*dict.fromkeys(filter(None, names))], _MOST_NAMED), len(names)]
            for key, names in groups.items()
        ]
        return ["On the host", "Why", "Layers"], ["Count"], rows

    def headline(self) -> str:
        moved = sum(layer.flops for layer in self.layers if layer.subgraph) / (self.flops or 1)
        text = f"{moved:.1%} of {amount(self.flops, 'FLOP')} is offloaded, in {count(len(self._parts), 'subgraph')}."
        sizes = ", ".join(sorted(self.open_sizes))
        return text + (
            f" These figures take {_TYPICAL_SIZE} for {sizes}; --input-shapes sets other sizes." if sizes else ""
        )

    def view(self) -> RenderableType:
        subgraphs, host = table(*self.subgraph_table()), self.host_table()
        return Group(subgraphs, "", table(*host)) if host[-1] else subgraphs


def _is_composite(node: Expr) -> bool:
    return isinstance(node, Function) and "Composite" in node.attrs


def _positions(values: Sequence[Any]) -> list[int]:
    flat = (_positions(value) if isinstance(value, tuple) else value for value in values)
    return list(dict.fromkeys(position for value in flat for position in value))
