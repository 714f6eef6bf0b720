"""Turning an ExportedProgram into a module: its inputs, weights and outputs, and what the tracer assumed."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from baton import ir
from baton.base import dims
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import UnsupportedError, warn
from baton.frontends.inputs import Shapes
from baton.frontends.torch.gradients import mark_changes
from baton.frontends.torch.graph import CustomConverters, Importer, as_tensor, calls, decompositions, layer_name
from baton.frontends.torch.guards import Guards, checked
from baton.frontends.torch.registry import named_arguments, operator_name
from baton.frontends.torch.sizes import SizeConverter
from baton.frontends.torch.values import Path, leaf_paths, to_array
from baton.ir.signature import OUTPUT_NAMES
from baton.ir.state import State, with_state
from baton.ir.weights import named_weight
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import check_names, missing_inputs, solve

_CHANGES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def from_program(
    program: Any,
    source: str,
    *,
    guards: Sequence[str] = (),
    names: Sequence[str] = (),
    shapes: Shapes | None = None,
    examples: Shapes | None = None,
    declared: Callable[[Path, int, int], Any] | None = None,
    custom: CustomConverters | None = None,
    constants: dict[str, ir.Constant] | None = None,
) -> ir.IRModule:
    """`shapes` fixes some inputs' symbolic sizes, and `examples` those of all. `constants` is given the weights.

    `guards` are conditions on the sizes, besides the program's own, and `names` replace those of its arguments; with an
    empty one, the keys in that argument name its tensors.
    `declared` gives the `Dim` of an axis, for a program that Baton traced. The range of `Dim.AUTO` starts at 2 only
    because tracing does, so then a size may be 0 or 1 unless its `Dim` or the guards say otherwise.
    """
    _refuse_training(program, source)
    mark_changes(calls(program.graph_module))
    guards, paths = [*guards, *getattr(program, "_guards_code", ())], _input_paths(program, names)
    chosen: dict[tuple[str, int], Size] = {}
    for name, path in paths.items():
        position = list(dict.fromkeys(each[0] for each in paths.values())).index(path[0])
        for axis, size in enumerate(getattr(_inputs(program, paths).get(name), "shape", ())):
            dim = declared(path, position, axis) if declared else None
            if (label := getattr(dim, "__name__", "")).isidentifier():
                chosen[name, axis] = dims.Symbol(label)
            if least := getattr(dim, "min", None):
                guards.append(f"{size} >= {least}")
    chosen |= _fixed(SizeConverter().declare(_inputs(program, paths), chosen), shapes or {}, examples)

    program = _functional(program, source, paths, custom)
    sizes = SizeConverter()
    params = {name: ir.Var(name, type_) for name, type_ in sizes.declare(_inputs(program, paths), chosen).items()}
    assumed = Guards(sizes, params, _inputs(program, paths), paths)
    given, checks = assumed.apply(program, [*assumed.ranges(program, free_up_to=2 if declared else 0), *guards])
    weights, order = _Weights(program, {} if constants is None else constants), iter(paths)
    state = _changed_tensors(program, weights, params)
    inputs: list[Any] = []
    for spec, node in zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        if spec.kind is InputKind.USER_INPUT:
            inputs.append(given.get(next(order), node.meta.get("val")))
        elif spec.target in state:
            inputs.append(state[spec.target].param)
        else:
            inputs.append(partial(weights.constant, spec.target or node.name))
    results = Importer(sizes, source, custom).convert(program.graph_module, inputs)
    outputs, following = _outputs(program, results, source)
    kept = []
    for target, (param, initial) in state.items():
        outputs[name := _unique(f"{target}.next", outputs)], params[param.name_hint] = following[target], param
        kept.append(State(param.name_hint, name, initial))
    outputs = dict(zip(outputs, checked(outputs.values(), checks), strict=True))
    body = next(iter(outputs.values())) if len(outputs) == 1 else ir.Tuple(outputs.values())
    main = ir.Function(params.values(), body, body.checked_type, attrs={OUTPUT_NAMES: tuple(outputs)})
    return with_state(ir.IRModule({"main": main}), kept)


def _refuse_training(program: Any, source: str) -> None:
    """A module whose layers compute the same in both modes passes."""
    for node in calls(program.graph_module):
        given = named_arguments(node) if isinstance(node.target, torch._ops.OpOverload) else {}
        trains = any(given.get(flag) is True for flag in ("train", "training", "use_input_stats"))
        drops = given.get("dropout_p") or (trains and (given.get("p") or given.get("dropout")))
        if drops or (trains and given.get("running_mean") is not None):
            effect = "drops values at random" if drops else "updates its statistics"
            raise UnsupportedError(
                f"{source} is in training mode, in which layer {layer_name(node)!r} {effect}; "
                "call .eval() on the module first"
            )


def _functional(program: Any, source: str, paths: Mapping[str, Path], custom: CustomConverters | None) -> Any:
    """`program` without mutation, in operators that have converters. That takes a second trace, if it is needed."""
    sizes = SizeConverter()
    sizes.declare(_inputs(program, paths), {})
    nested = any(isinstance(node.target, torch._ops.HigherOrderOperator) for node in calls(program.graph_module))
    if not nested and not Importer(sizes, source, custom).unknown_operators(program.graph_module):
        return program
    kept = {name.removeprefix("aten::") for name in custom or ()}
    table = {target: function for target, function in decompositions().items() if operator_name(target) not in kept}
    try:
        # That pass takes `buffer.copy_(x)` for `x`, even where the copy converts or broadcasts.
        keeping_copies = patch("torch.export.exported_program._remove_unnecessary_copy_op_pass", lambda *both: both)
        with warnings.catch_warnings(), keeping_copies:
            warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code.
            return program.run_decompositions(table)
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot bring {source} down to its core operators: {error}") from error


def _input_paths(program: Any, names: Sequence[str]) -> dict[str, Path]:
    """For each input's name, the argument of `forward` that holds it and the keys that lead to it there."""
    specs = [spec for spec in program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
    signature = program.module_call_graph[0].signature
    arguments = names or signature.forward_arg_names or ()
    paths: dict[str, Path] = {}
    for spec, (is_keyword, key, *rest) in zip(specs, leaf_paths(signature.in_spec), strict=True):
        first = key if is_keyword else arguments[int(key)] if int(key) < len(arguments) else None
        path = (spec.arg.name,) if first is None else (first, *rest) if first else tuple(rest)
        paths[_unique("_".join(map(str, path)), paths)] = path
    return paths


def _unique(name: str, taken: Mapping[str, Any]) -> str:
    while name in taken:
        name += "_"
    return name


def _inputs(program: Any, paths: Mapping[str, Path]) -> dict[str, Any]:
    """PyTorch's stand-ins for the inputs. An argument that is not a tensor was traced as a constant."""
    nodes = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    given = [(spec, node) for spec, node in nodes if spec.kind is InputKind.USER_INPUT]
    return {
        name: node.meta["val"]
        for name, (spec, node) in zip(paths, given, strict=True)
        if not isinstance(spec.arg, ConstantArgument)
    }


def _fixed(types: Mapping[str, ir.TensorType], shapes: Shapes, examples: Shapes | None) -> dict[tuple[str, int], Size]:
    """A traced graph holds only for the sizes that it declares, so other shapes are refused."""
    specs = {name: TensorSpec(name, type_.shape, type_.dtype) for name, type_ in types.items()}
    check_names(shapes, specs)
    if examples is not None and (missing := [spec for spec in specs.values() if spec.name not in examples]):
        raise missing_inputs(missing, examples)
    given = {name: tuple(shape) for name, shape in {**(examples or {}), **shapes}.items() if name in specs}
    solve([specs[name] for name in given], list(given.values()))
    return {(name, axis): size for name, shape in given.items() for axis, size in enumerate(shape)}


class _Weights:
    def __init__(self, program: Any, constants: dict[str, ir.Constant]) -> None:
        self._tensors, self._constants = {**program.constants, **program.state_dict}, constants
        self._shared: dict[tuple[Any, ...], ir.Constant] = {}
        # As in `named_parameters`, tied ones go by their first name.
        self._labels = {self._key(name): name for name in reversed(program.graph_signature.parameters)}

    def constant(self, name: str) -> ir.Constant:
        if not isinstance(tensor := self._tensors.get(name), torch.Tensor):
            raise UnsupportedError(f"the module's attribute {name!r} is not a tensor")
        if (key := self._key(name)) not in self._shared:  # Tied weights are stored once.
            array, label = to_array(tensor, name), self._labels.get(key)
            self._shared[key] = self._constants[name] = named_weight(array, label) if label else ir.Constant(array)
        return self._shared[key]

    def _key(self, name: str) -> tuple[Any, ...]:
        tensor: Any = self._tensors.get(name)
        dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
        return (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()) if dense else (name,)


class _Changed(NamedTuple):
    param: ir.Var
    initial: Array


def _changed_tensors(program: Any, weights: _Weights, taken: Mapping[str, Any]) -> dict[str, _Changed]:
    """The module's own tensors that it changes as it runs. They are its state, which starts as they are now."""
    changed = {}
    for target in (spec.target for spec in program.graph_signature.output_specs if spec.kind in _CHANGES):
        value = weights.constant(target)
        changed[target] = _Changed(ir.Var(_unique(target, taken), value.checked_type), value.value)
    return changed


def _outputs(program: Any, results: Sequence[Any], source: str) -> tuple[dict[str, ir.Expr], dict[str, ir.Expr]]:
    """What `forward` returns, and the new values of the state.

    Results in a dict, a named tuple or a dataclass are named by their keys, and others by their place.
    """
    paths, outputs, following = leaf_paths(program.call_spec.out_spec), dict[str, ir.Expr](), {}
    for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
        if spec.kind is OutputKind.USER_INPUT_MUTATION:
            message = (
                f"{source} changes its input {spec.target!r} in place; the model leaves the caller's array as it is"
            )
            warn(message)
        elif spec.kind in _CHANGES:
            following[spec.target] = result
        elif spec.kind is not OutputKind.USER_OUTPUT:
            raise UnsupportedError(f"{source} has a side effect, or gives gradients ({spec.kind.name})")
        else:
            path = next(paths)
            name = "_".join(map(str, path)) if path and isinstance(path[0], str) else f"out{len(outputs)}"
            if result is not None:
                outputs[_unique(name, outputs)] = as_tensor(result)
    if not outputs:
        raise UnsupportedError(f"{source} returns no tensor")
    return outputs, following
