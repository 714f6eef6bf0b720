"""Gradients. The algorithms are in `baton.transforms.autodiff`."""

from baton import ir
from baton.base.errors import ArgumentError, TypeCheckError
from baton.compiler.passes.call_graph import used_globals
from baton.compiler.passes.unwinding import without_fills
from baton.ir import Expr, Function, IRModule
from baton.relay.transform.manager import Pass, on_module
from baton.transforms.autodiff import differentiate

__all__ = ["FirstOrderGradient", "LazyGradientInit", "gradient"]


def gradient(expr: Expr, mod: IRModule | None = None, mode: str = "higher_order") -> Function:
    """For a function, or the name of one in `mod`, a function that gives `(result, gradients of the parameters)`.

    The gradients are those of the sum of the result's elements. Of a tuple, "higher_order" takes the first field and
    "first_order" all. "higher_order" keeps a tape of closures, and "first_order" only where the program has control
    flow, references or data types. As in Relay, `mod` gains a converted form of each global that the result calls.
    """
    if mode not in ("first_order", "higher_order"):
        raise ArgumentError(f'mode is {mode!r}, and must be "first_order" or "higher_order"')
    module = IRModule() if mod is None else mod
    if not isinstance(module, IRModule):
        raise ArgumentError(f"mod must be a module, not {type(mod).__name__}; the mode comes after it")
    function = module[expr] if isinstance(expr, ir.GlobalVar) else expr
    if not isinstance(function, Function):
        raise ArgumentError(f"gradient takes a function, or the name of one, not {type(expr).__name__}")
    if unbound := ir.free_vars(function):
        raise TypeCheckError(f"the function uses %{unbound[0].name_hint}, which is not one of its parameters")
    is_first = mode == "first_order"
    return differentiate(function, module, range(len(function.params)), as_graph=is_first, whole=is_first)


def FirstOrderGradient() -> Pass:
    """Replace each function that no other calls by its first-order `gradient`."""

    def run(module: IRModule) -> IRModule:
        result, called = module.clone(), {name for f in module.functions.values() for name in used_globals(f)}
        for name, function in module.functions.items():
            if name not in called and not function.type_params:
                result[name] = gradient(function, result, "first_order")
        return result

    return on_module("FirstOrderGradient", 0, run)


def LazyGradientInit() -> Pass:
    """Spare the tensors of zeros and ones that are only added or multiplied, as those that gradients start from are."""
    return on_module("LazyGradientInit", 2, without_fills)
