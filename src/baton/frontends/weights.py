"""Reading a model's weights, and giving it others."""

from baton import ir
from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import ArgumentError
from baton.frontends import inputs, parameters
from baton.frontends.parameters import Params
from baton.ir import Call, Expr, IRModule
from baton.ir.weights import named_weights, unknown_name
from baton.ops.normalization import BatchNorm


def weights(module: IRModule) -> dict[str, Array]:
    """A copy of each weight that can be trained, by the model's own name for it.

    Those are the tensors of floats that the model's file or `params` names, but for the statistics of batch norms.
    """
    main = _main(module)
    norms = (node for node in ir.post_order(main) if isinstance(node, Call) and isinstance(node.attrs, BatchNorm))
    statistics = {arg for norm in norms for arg in norm.args[3:]}
    return {
        name: constant.value.copy()
        for name, (constant, *_) in named_weights(main).items()
        if constant.tensor_type.dtype in dtypes.FLOATS and constant not in statistics
    }


def with_weights(module: IRModule, values: Params) -> IRModule:
    """`module` with these values, a dict or a file, for some weights. An input that they name becomes a weight."""
    main, arrays = _main(module), parameters.arrays(values)
    known, names = named_weights(main), [param.name_hint for param in main.params]
    replacements: dict[Expr, Expr] = {}
    for name, array in arrays.items():
        if name not in known and name not in names:
            raise unknown_name(name, [*names, *known])
        replacements.update((old, inputs.weight(ir.Var(name, old.checked_type), array)) for old in known.get(name, ()))
    result = module.clone()
    result["main"] = ir.substitute(main, replacements)
    return ir.infer_types(inputs.specialize(result, {}, {name: arrays[name] for name in names if name in arrays}))


def _main(module: IRModule) -> ir.Function:
    if not isinstance(module, IRModule):
        raise ArgumentError(f"expected a module, such as baton.load gives, not {type(module).__name__}")
    main: ir.Function = module["main"]
    return main
