"""Passes over shapes that are computed."""

from contextlib import suppress

from baton import ir
from baton.base.errors import TypeCheckError
from baton.compiler.passes.dynamic_to_static import dynamic_to_static
from baton.ir import Function, IRModule
from baton.relay.transform.manager import FunctionPass, PassContext, PassInfo

__all__ = ["DynamicToStatic"]


class _DynamicToStatic(FunctionPass):
    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        with suppress(TypeCheckError):  # A rank may be unknown until this pass has run. Types are checked after it.
            mod = ir.infer_types(mod)
        return super()._run(mod, context)


def DynamicToStatic() -> FunctionPass:
    """Replace each `dyn.*` operator whose shape can be worked out by the operator that takes it as an attribute."""

    def change(function: Function, *_: object) -> Function:
        result = dynamic_to_static(function)
        assert isinstance(result, Function)
        return result

    return _DynamicToStatic(change, PassInfo(2, "DynamicToStatic"))
