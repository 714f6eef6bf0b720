"""Turning a graph of ATen operators, free of mutation, into expressions."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import get_decompositions

from baton import ir
from baton.base import dims
from baton.base.dims import ANY
from baton.base.errors import BatonError, UnsupportedError
from baton.frontends import refusal
from baton.frontends.loops import hoisting, while_loop
from baton.frontends.torch.gradients import as_read
from baton.frontends.torch.guards import Check, asserting, checked
from baton.frontends.torch.registry import Node, converter_for, named_arguments, operator_name, tensor, without_storage
from baton.frontends.torch.sizes import SizeConverter, is_short
from baton.frontends.torch.values import to_array
from baton.ir import Expr, TensorType
from baton.ops.assumption import Assume
from baton.ops.base import as_type, fields_of
from baton.ops.binary import Equal
from baton.ops.shape import reshape

# By an operator's full name, a function of its arguments and of their element types.
CustomConverters = Mapping[str, Callable[[list[Any], list[str]], Any]]

_COND, _WHILE = torch.ops.higher_order.cond, torch.ops.higher_order.while_loop
_ASSERTIONS = ("_assert_async", "_assert_scalar")
_CASTS = ("_to_copy", "to", "type_as", "convert_element_type", "copy", "copy_")
_ABOUT_MEMORY = ("sym_stride", "sym_storage_offset")
# PyTorch can express these with core operators, and does so only if asked.
_ALSO_DECOMPOSED = (
    "_addmm_activation addmv as_strided_copy bucketize dist narrow_copy permute_copy "
    "unbind_copy view_copy tril_indices triu_indices"
)


@cache
def decompositions() -> Mapping[Any, Any]:
    """PyTorch's ways to bring an operator down to core ATen, for those without a converter."""
    extra = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    table = extra | torch.export.default_decompositions().materialize()
    return {target: function for target, function in table.items() if not converter_for(target)}


def calls(module: Any) -> Iterator[Any]:
    """The nodes that call something, with those in branches."""
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            yield from (node for node in each.graph.nodes if node.op == "call_function")


def layer_name(node: Any) -> str:
    """The path of the layer that a node comes from. In a module of the user's own, the node's name follows it."""
    path, kind = next(reversed((node.meta.get("nn_module_stack") or {"": ("", "")}).values()))
    is_layer = str(getattr(kind, "__module__", kind)).startswith("torch.nn.")
    return str(path if path and is_layer else f"{path}/{node.name}" if path else node.name)


def _mutates(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target._schema.is_mutable)


def _assertions(graph: Any) -> list[Any]:
    """Without those about strides, which concern only the tracer's view."""
    left_out: set[Any] = set()
    for node in graph.nodes:
        if operator_name(node.target) in _ABOUT_MEMORY or not left_out.isdisjoint(node.all_input_nodes):
            left_out.add(node)
    return [node for node in graph.nodes if operator_name(node.target) in _ASSERTIONS and node not in left_out]


def _needed(graph: Any) -> list[Any]:
    """The nodes that the results and the assertions depend on. No converter takes a mutation, so it is refused."""
    live = {graph.output_node(), *filter(_mutates, graph.nodes)}
    live.update(condition for node in _assertions(graph) for condition in node.all_input_nodes)
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in live and node.op in ("call_function", "get_attr")]


def _example(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, torch.fx.Node) else argument


def _has_fractions(node: Any) -> bool:
    """Whether a number is made with a constant such as 0.1. SymPy may cancel that: to it, `n * 0.1 * 10` is `n`."""
    floats = (each for each in node.all_input_nodes if isinstance(_example(each), torch.SymFloat))
    return any(isinstance(x, float) and not is_short(x) for x in node.args) or any(map(_has_fractions, floats))


def _full_name(target: Any) -> str:
    return name if "::" in (name := operator_name(target)) else f"aten::{name}"


class Importer:
    def __init__(self, sizes: SizeConverter, source: str, custom: CustomConverters | None = None) -> None:
        self._sizes, self._source, self._custom = sizes, source, custom or {}

    def unknown_operators(self, module: Any) -> dict[str, list[str]]:
        """With the layers that use each."""
        unknown: dict[str, list[str]] = {}
        for each in module.modules():
            for node in _needed(each.graph) if isinstance(each, torch.fx.GraphModule) else ():
                if node.op == "call_function" and not self._is_known(node):
                    unknown.setdefault(_full_name(node.target).replace("::", "."), []).append(layer_name(node))
        return unknown

    def _is_known(self, node: Any) -> bool:
        if node.target in (operator.getitem, _COND, _WHILE) or self._as_size(node) is not ANY:
            return True
        return bool(converter_for(node.target)) or _full_name(node.target) in self._custom

    def _as_size(self, node: Any) -> dims.Size:
        example = _example(node)
        return self._sizes.size(example) if type(example) in (torch.SymInt, int) else ANY

    def convert(self, module: Any, inputs: Sequence[Any]) -> list[Any]:
        """The results of a GraphModule. An input may be a function, which is called if something reads its value."""
        if unknown := self.unknown_operators(module):
            raise refusal.unknown_operators(self._source, unknown, "layer")
        return self._inlined(module, inputs)

    def _inlined(self, module: Any, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))

        def value(node: Any) -> Any:
            if not isinstance(values[node], Expr | torch.nn.Module) and callable(values[node]):
                values[node] = values[node]()
            return values[node]

        def read(reader: Any, node: Any) -> Any:
            return as_read(value(node), node, reader)

        checks = []
        for node in _needed(module.graph):
            if node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                values[node] = ir.Constant(to_array(found, node.target)) if isinstance(found, torch.Tensor) else found
            elif (size := self._as_size(node)) is not ANY:
                values[node] = size
                if _has_fractions(node):
                    same = Equal()(self._located(node, value), tensor(size, "int64"))
                    checks.append(asserting(same, f"{self._place(node)} was traced as {size}, and rounds to another"))
            else:
                values[node] = self._located(node, partial(read, node))
        results = torch.fx.map_arg((output := module.graph.output_node()).args[0], partial(read, output))
        checks += [check for node in _assertions(module.graph) if (check := self._assertion(node, value))]
        results = list(results) if isinstance(results, list | tuple) else [results]
        return checked([x if x is None else as_tensor(x) for x in results], checks) if checks else results

    def _assertion(self, node: Any, value: Callable[[Any], Any]) -> Check | None:
        condition, message = [*named_arguments(node).values(), "an assertion failed"][:2]
        if (example := _example(condition)) is True:
            return None
        if isinstance(example, torch.SymBool) and (bounds := self._sizes.bounds(str(example))):
            return Assume(*zip(*bounds, strict=True))
        return asserting(torch.fx.map_arg(condition, value), f"layer {layer_name(node)!r}: {message}")

    def _located(self, node: Any, value: Callable[[Any], Any]) -> Any:
        if node.target is operator.getitem:
            results, position = value(node.args[0]), node.args[1]
            if position >= len(results):
                raise UnsupportedError(f"{self._place(node.args[0])} is not supported: its result {position} is used")
            return results[position]
        try:
            with ir.located(ir.Span(ir.SourceName(layer_name(node)))):
                return self._results(node, value)
        except (BatonError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise UnsupportedError(f"{self._place(node)} is not supported: {error}") from error

    def _place(self, node: Any) -> str:
        return f"layer {layer_name(node)!r} ({_full_name(node.target).replace('::', '.')}) of {self._source}"

    def _results(self, node: Any, value: Callable[[Any], Any]) -> Any:
        is_aten, example = isinstance(node.target, torch._ops.OpOverload), _example(node)
        given: dict[Any, Any] = named_arguments(node) if is_aten else dict(enumerate(node.args))
        arguments = {name: torch.fx.map_arg(argument, value) for name, argument in given.items()}
        is_several = isinstance(example, list | tuple)
        types = list(map(self._sizes.type_of, example if is_several else [example]))
        if node.target in (_COND, _WHILE):
            results: Any = (self._branch if node.target is _COND else self._loop)(types, *arguments.values())
        elif _is_cast_within_operator(node):
            results = value(node.args[0])
        elif custom := self._custom.get(_full_name(node.target)):
            kinds = [type_.dtype if (type_ := self._sizes.type_of(_example(x))) else "" for x in given.values()]
            results = custom(list(arguments.values()), kinds)
        else:
            converter, name = converter_for(node.target), operator_name(node.target).rpartition("::")[2]
            assert converter
            used = frozenset(user.args[1] for user in node.users if user.target is operator.getitem)
            context = Node(name, types, list(map(_example, given.values())), used)
            if is_aten:
                first = arguments.pop(next(iter(arguments)))
                results = converter(context, first, **without_storage(arguments))
            else:
                results = converter(context, *arguments.values())
        fitted = list(map(_fitted, [results] if isinstance(results, Expr) else results, types))
        return fitted if is_several else fitted[0]

    def _branch(self, types: list[TensorType | None], condition: Any, yes: Any, no: Any, operands: Any) -> list[Expr]:
        if isinstance(condition, int):
            return self._inlined(yes if condition else no, operands)
        then, otherwise = (ir.Tuple(map(_fitted, self._inlined(branch, operands), types)) for branch in (yes, no))
        return _fields(ir.If(_truth(condition), then, otherwise), types)

    def _loop(self, types: list[TensorType | None], test: Any, step: Any, start: Any, operands: Any) -> list[Expr]:
        state = [ir.Var("carried", type_) for type_ in types]
        [condition], following = (self._inlined(module, [*state, *operands]) for module in (test, step))
        loop = while_loop(state, _truth(condition), map(_fitted, following, types), map(_fitted, start, types))
        return _fields(hoisting(loop, (x for x in operands if isinstance(x, Expr))), types)


def _is_cast_within_operator(node: Any) -> bool:
    """PyTorch's decompositions widen half precision and round their result, which the module did not ask for."""
    if operator_name(node.target) not in ("_to_copy", "to", "type_as", "prims::convert_element_type"):
        return False
    source, earlier = node, node.meta.get("from_node")
    while earlier and str(earlier[0].target).startswith("aten."):
        source, earlier = earlier[0], earlier[0].from_node
    return str(source.target).split(".")[1] not in _CASTS


def _truth(condition: Any) -> Expr:
    return reshape(tensor(condition, "bool"), ())


def _fields(whole: Expr, types: Sequence[TensorType | None]) -> list[Expr]:
    whole.remember_type(ir.TupleType(filter(None, types)))  # The branches may differ in sizes that it leaves open.
    return fields_of(whole)


def _fitted(result: Any, expected: TensorType | None) -> Any:
    """`result` with the type that PyTorch gives it. Symbolic sizes take PyTorch's spelling, which later nodes use."""
    if expected is None:
        return result
    result = (as_type if isinstance(result, Expr) else tensor)(result, expected.dtype)
    shape = result.tensor_type.shape
    if len(shape) != expected.rank or not all(map(dims.same, shape, expected.shape)):
        raise UnsupportedError(
            f"its result has shape {dims.format_shape(expected.shape)}, and Baton's has {dims.format_shape(shape)}"
        )
    return result if ANY in shape or ANY in expected.shape else reshape(result, expected.shape)


def as_tensor(value: Any) -> Expr:
    """A result that may be a plain number or a size."""
    if isinstance(value, Expr):
        return value
    if not isinstance(value, int | float | dims.Dim):
        raise UnsupportedError(f"the module returns {value!r}, which is neither a tensor nor a number")
    return tensor(value, "bool" if isinstance(value, bool) else "float64" if isinstance(value, float) else "int64")
