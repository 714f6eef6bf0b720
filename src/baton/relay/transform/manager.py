"""Passes as objects: named, levelled, composable and instrumented. None alters the module that it is given."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from baton import ir
from baton.base.errors import ArgumentError, BatonError
from baton.ir import Expr, Function, IRModule
from baton.relay.transform.context import PassContext

__all__ = [
    "FunctionPass",
    "InferType",
    "InferTypeLocal",
    "ModulePass",
    "Pass",
    "PassContext",
    "PassInfo",
    "PrintIR",
    "Sequential",
    "function_pass",
    "module_pass",
]


@dataclass(frozen=True)
class PassInfo(ir.Node):
    opt_level: int
    name: str
    required: Sequence[str] | None = ()  # The passes that a `Sequential` runs before this one.
    traceable: bool = False


class Pass(ir.Node):
    info: PassInfo

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise BatonError(
                f"{self.info.name} takes an IRModule, not {type(mod).__name__}; IRModule.from_expr makes one"
            )
        context = PassContext.current()
        if self.info.name not in context.required_pass:
            votes = [instrument.should_run(mod, self.info) for instrument in context.instruments]  # All are asked.
            if not all(votes):
                return mod
        for instrument in context.instruments:
            instrument.run_before_pass(mod, self.info)
        result = self._run(mod, context)
        if not isinstance(result, IRModule):
            raise BatonError(f"the pass {self.info.name} returned {type(result).__name__}, and must return an IRModule")
        for instrument in context.instruments:
            instrument.run_after_pass(result, self.info)
        return result

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.info.name}, a pass of level {self.info.opt_level}>"


class ModulePass(Pass):
    def __init__(self, change: Callable[[IRModule, PassContext], IRModule], info: PassInfo) -> None:
        self._change, self.info = change, info

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        copy = mod.clone()  # Users' passes often assign into the module that they get.
        result = self._change(copy, context)
        untouched = result is copy and (copy.functions, copy.type_definitions) == (mod.functions, mod.type_definitions)
        return mod if untouched else result


class FunctionPass(Pass):
    """Changes each function, except those that belong to another compiler or opt out, and then infers types."""

    def __init__(self, change: Callable[[Function, IRModule, PassContext], Function], info: PassInfo) -> None:
        self._change, self.info = change, info

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        result = mod.clone()
        for name, function in mod.functions.items():
            if not (
                "Compiler" in function.attrs or function.attrs.get("SkipOptimization") or function.attrs.get("Extern")
            ):
                changed = self._change(function, result, context)
                if not isinstance(changed, Function):
                    kind = type(changed).__name__
                    raise BatonError(f"the pass {self.info.name} returned {kind}, and must return a Function")
                result[name] = changed
        return InferType()(result)


class Sequential(Pass):
    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> None:
        if isinstance(passes, Pass):
            raise ArgumentError(f"a Sequential takes a list of passes, such as [{passes.info.name}()]")
        self.passes, self.info = list(passes or ()), PassInfo(opt_level, name, tuple(required or ()), traceable)
        for step in self.passes:
            if not isinstance(step, Pass):
                raise ArgumentError(f"a Sequential holds passes, not {step!r}; call it to make one, as in InferType()")

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            if context.enables(step.info.name, step.info.opt_level):
                for name in step.info.required or ():
                    mod = _named(name)(mod)
                mod = step(mod)
        return mod


def _named(name: str) -> Pass:
    maker = getattr(sys.modules[__package__], name.rpartition(".")[2], None)
    if maker is None:
        raise BatonError(f"a pass requires {name!r}, and there is no pass of that name")
    made: Pass = maker()
    return made


def _decorator(kind: type[ModulePass | FunctionPass], method: str) -> Callable[..., Any]:
    def decorate(
        pass_func: Any = None,
        opt_level: int | None = None,
        name: str | None = None,
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> Any:
        if opt_level is None:
            raise ValueError("a pass needs an opt_level")
        if pass_func is None:
            return lambda given: decorate(given, opt_level, name, required, traceable)
        if not callable(pass_func):
            raise ArgumentError(f"a pass is made from a function or a class, not {type(pass_func).__name__}")
        info = PassInfo(opt_level, name or pass_func.__name__, tuple(required or ()), traceable)
        if not isinstance(pass_func, type):
            return kind(pass_func, info)

        def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
            self._user = pass_func(*args, **kwargs)
            kind.__init__(self, getattr(self._user, method), info)

        def forward(self: Any, attribute: str) -> Any:
            return getattr(vars(self).get("_user"), attribute)

        members = {"__init__": initialize, "__getattr__": forward, "__doc__": pass_func.__doc__}
        return type(pass_func.__name__, (kind,), members)

    decorate.__doc__ = f"Make a {kind.__name__} of a function, or a class of them of a class that has `{method}`."
    return decorate


module_pass = _decorator(ModulePass, "transform_module")
function_pass = _decorator(FunctionPass, "transform_function")


def on_module(name: str, opt_level: int, change: Callable[[IRModule], IRModule]) -> ModulePass:
    """One of Baton's own passes. `change` gets a typed module, and what it returns is typed again."""
    return ModulePass(lambda mod, _: ir.infer_types(change(ir.infer_types(mod))).clone(), PassInfo(opt_level, name))


class _TypedFunctionPass(FunctionPass):
    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        return super()._run(ir.infer_types(mod), context)


def on_functions(name: str, opt_level: int, change: Callable[[Function, IRModule], Expr]) -> FunctionPass:
    """One of Baton's own passes, for a `change` that takes one typed function and its module."""

    def run(function: Function, mod: IRModule, _: PassContext) -> Function:
        result = change(function, mod)
        assert isinstance(result, Function)
        return result

    return _TypedFunctionPass(run, PassInfo(opt_level, name))


def InferType() -> ModulePass:
    """Give every node its `checked_type`, and every variable and function its annotation."""
    return ModulePass(lambda mod, _: ir.infer_types(mod).clone(), PassInfo(0, "InferType"))


def InferTypeLocal(expr: Expr) -> ir.Type:
    """The type of an expression outside any module. Afterwards it is the expression's `checked_type`."""
    if expr.known_type is None:
        typed = ir.infer_types(IRModule({"main": Function(ir.free_vars(expr), expr)}))
        expr.remember_type(typed["main"].body.checked_type)
    return expr.checked_type


def PrintIR(header: str = "", show_meta_data: bool = False) -> ModulePass:
    """Write the module to standard error."""

    def show(mod: IRModule, _: PassContext) -> IRModule:
        sys.stderr.write(f"PrintIR({header}):\n{mod.astext(show_meta_data)}\n")
        return mod

    return ModulePass(show, PassInfo(0, "PrintIR"))
