"""Passes about the places that nodes come from."""

from baton import ir
from baton.base.errors import warn
from baton.ir import IRModule
from baton.relay.transform.context import PassContext
from baton.relay.transform.manager import ModulePass, Pass, PassInfo

__all__ = ["AnnotateSpans"]


def AnnotateSpans() -> Pass:
    """Give every node its place in the module's own text, so that an error can point into what `astext` prints."""

    def annotate(mod: IRModule, _: PassContext) -> IRModule:
        from baton.ir.text.parser import parse_module

        return ir.infer_types(parse_module(mod.astext(), "GeneratedSource"))

    return ModulePass(annotate, PassInfo(0, "AnnotateSpans"))


def SpanCheck() -> Pass:
    """Warn of each function that has nodes with no span."""

    def check(mod: IRModule, _: PassContext) -> IRModule:
        placeless = ir.GlobalVar | ir.Constructor | ir.Constant
        for name, function in mod.functions.items():
            bare = [node for node in ir.post_order(function) if not (node.span or isinstance(node, placeless))]
            if bare:
                first = type(bare[0]).__name__
                warn(f"@{name.name_hint} has nodes with no span: {len(bare)}, the first a {first}")
        return mod

    return ModulePass(check, PassInfo(0, "SpanCheck"))
