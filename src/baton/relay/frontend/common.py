"""What importers ask about the graph that they are building."""

from collections.abc import Mapping
from typing import Any

from baton import ir
from baton.base.dims import Size
from baton.base.errors import InputError
from baton.ir import Expr, Function, IRModule, TensorType
from baton.relay.backend.executors import Interpreter
from baton.relay.backend.preparation import with_entry


def infer_type(node: Expr, mod: IRModule | None = None) -> Any:
    """`node` with its types. `mod` defines the globals that it names."""
    main = ir.infer_types(with_entry(mod or IRModule(), node))["main"]
    return main if isinstance(node, Function) else main.body


def infer_shape(inputs: Expr, mod: IRModule | None = None) -> Any:
    """A tensor's shape, or the type of anything else."""
    type_ = infer_type(inputs, mod).checked_type
    return type_.shape if isinstance(type_, TensorType) else type_


def infer_channels(inputs: Expr, transpose: bool = False) -> Size:
    """The output channels of a weight."""
    size: Size = infer_shape(inputs)[int(transpose)]
    return size


def infer_value(input_val: Expr, params: Mapping[str, Any], mod: IRModule | None = None) -> Any:
    """The value of an expression whose free variables are all among `params`."""
    variables = ir.free_vars(input_val)
    if missing := [variable.name_hint for variable in variables if variable.name_hint not in params]:
        raise InputError(f"the value depends on {', '.join(map(repr, missing))}, which params does not hold")
    return Interpreter(mod).evaluate(Function(variables, input_val))(*(params[v.name_hint] for v in variables))
