"""Weights as Relay's importers hand them over: beside the module, and not in it."""

from collections.abc import Mapping

from baton import ir
from baton.runtime.ndarray import NDArray


def with_parameters(module: ir.IRModule, weights: Mapping[str, ir.Constant]) -> tuple[ir.IRModule, dict[str, NDArray]]:
    """`module` with an input in place of each of these constants that it reads, and their values."""
    main: ir.Function = module["main"]
    used = set(ir.post_order(main))
    variables = {weight: ir.Var(name, weight.checked_type) for name, weight in weights.items() if weight in used}
    body = ir.substitute(main.body, variables)
    module["main"] = ir.Function([*main.params, *variables.values()], body, main.ret_type, attrs=main.attrs)
    return module, {variable.name_hint: NDArray(weight.value.copy()) for weight, variable in variables.items()}
