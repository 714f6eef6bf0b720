"""The back end of `torch.compile(net, backend="baton")`, which PyTorch finds through an entry point."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from baton import ir
from baton.base.dims import ANY
from baton.base.errors import ArgumentError, UnsupportedError, warn
from baton.export.entry import compile as compile_module
from baton.export.torch_weights import fingerprint, is_read_in_place, without_packing
from baton.frontends.torch.graph import Importer, as_tensor, decompositions
from baton.frontends.torch.sizes import SizeConverter
from baton.frontends.torch.values import to_array
from baton.runtime import CompiledModel

_OPTIONS = ("exact", "precision", "target", "threads")
_NO_GRADIENTS = "it computes no gradients; call the module under torch.no_grad()"


def backend(graph: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None) -> Any:
    """`options` are those of `baton.compile`. `mode` chooses among strategies that Baton does not have."""
    if unknown := [name for name in options or () if name not in _OPTIONS]:
        raise ArgumentError(f"the baton back end has no option {unknown[0]!r}; its options are {', '.join(_OPTIONS)}")
    if any(isinstance(example, torch.Tensor) and example.device.type != "cpu" for example in examples):
        return _eager(graph.forward, "it runs on the CPU, and a tensor is elsewhere")
    results = [node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes]
    if torch.is_grad_enabled() and any(getattr(result, "requires_grad", False) for result in results):
        return _eager(graph.forward, _NO_GRADIENTS)

    def for_inference(functional: Any, _: Sequence[Any]) -> Any:
        traced = torch._guards.TracingContext.get().fw_metadata
        weights = [position for position in traced.static_input_indices if not traced.input_info[position].mutates_data]
        return _Compiled(functional, weights, options or {})

    def for_training(functional: Any, _: Sequence[Any]) -> Any:
        return torch._functorch.aot_autograd.make_boxed_func(_eager(functional.forward, _NO_GRADIENTS))

    lower = aot_autograd(fw_compiler=for_training, inference_compiler=for_inference, decompositions=decompositions())
    return lower(graph, examples)


def _eager(forward: Callable[..., Any], reason: str) -> Callable[..., Any]:
    warn(f"Baton leaves this graph to eager PyTorch: {reason}")
    return forward


class _Compiled:
    """One graph, compiled on its first call with the weights that gain from it as constants.

    If those ever change, it is compiled once more, to take them as inputs too.
    """

    _boxed_call = True  # PyTorch passes the arguments in one list.

    def __init__(self, graph: Any, weights: Sequence[int], options: Mapping[str, Any]) -> None:
        self._graph, self._options = graph, options
        self._examples = [node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder")]
        self._results = [node and getattr(node, "meta", {}).get("val") for node in graph.graph.output_node().args[0]]
        self._weights = [position for position in weights if _has_fixed_shape(self._examples[position])]
        rounds = options.get("precision") == "fast"  # Which takes constant matrices.
        self._constants = [at for at in self._weights if rounds or not is_read_in_place(self._examples[at])]
        self._run: Callable[[Sequence[Any]], Sequence[Any]] = self._first_run

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        return self._run(arguments)

    def _first_run(self, arguments: Sequence[Any]) -> Sequence[Any]:
        try:
            constants = {position: arguments[position] for position in self._constants}
            self._run = partial(self._run_if_unchanged, fingerprint(constants.values()), self._compile(constants))
        except UnsupportedError as error:
            forward = _eager(self._graph.forward, str(error))
            self._run = lambda arguments: forward(*arguments)
        return self._run(arguments)

    def _run_if_unchanged(self, compiled_in: int, model: CompiledModel, arguments: Sequence[Any]) -> Sequence[Any]:
        if fingerprint(arguments[position] for position in self._constants) == compiled_in:
            return self._outputs(model, arguments)
        self._constants = []
        return self._first_run(arguments)

    def _compile(self, constants: Mapping[int, Any]) -> CompiledModel:
        sizes = SizeConverter()
        types = sizes.declare({str(i): example for i, example in enumerate(self._examples) if i not in constants}, {})
        params = {name: ir.Var(name, type_) for name, type_ in types.items()}
        inputs: list[Any] = [params.get(str(position)) for position in range(len(self._examples))]
        for position, example in enumerate(self._examples):
            if position in constants:
                inputs[position] = ir.Constant(to_array(constants[position], str(position)))
            elif isinstance(example, torch.SymInt | int) and (size := sizes.size(example)) is not ANY:
                inputs[position] = size
        results = Importer(sizes, "the graph").convert(self._graph, inputs)
        if not (outputs := [as_tensor(result) for result in results if result is not None]):
            raise UnsupportedError("it has no results")
        body = without_packing(ir.Tuple(outputs), {inputs[at] for at in self._weights if at not in constants})
        main = ir.Function(params.values(), body)
        return compile_module(ir.IRModule({"main": main}), **{"threads": torch.get_num_threads(), **self._options})

    def _outputs(self, model: CompiledModel, arguments: Sequence[Any]) -> list[Any]:
        arrays = iter(model.run({name: arguments[int(name)] for name in model.input_names}).values())
        nodes = self._graph.graph.output_node().args[0]
        return [
            None if node is None else _laid_out(torch.from_dlpack(next(arrays)), example)
            for node, example in zip(nodes, self._results, strict=True)
        ]


def _has_fixed_shape(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and all(isinstance(size, int) for size in example.shape)


def _laid_out(result: Any, example: Any) -> Any:
    """With its axes in memory in the order that eager PyTorch gives them, which a later `view` may rely on."""
    if not isinstance(example, torch.Tensor):
        return result.item()
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in example.stride()]
    if None in strides or 0 in strides:
        return result
    order = sorted(range(result.ndim), key=lambda axis: -strides[axis])
    if result.permute(order).is_contiguous():
        return result
    return torch.empty_permuted(result.shape, order, dtype=result.dtype).copy_(result)
