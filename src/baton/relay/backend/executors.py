"""The three ways to evaluate a Relay program from Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baton import ir
from baton.base.errors import InputError, UnsupportedError, warn
from baton.compiler.vm.assembly import layout
from baton.ir import Expr, Function, GlobalVar, IRModule, TensorType, TupleType, Type
from baton.ir.state import state_of
from baton.ops import interpreter
from baton.ops.interpreter.evaluate import Closure
from baton.relay.backend.preparation import compile_graph, with_entry
from baton.relay.backend.virtual_machine import run_in_order
from baton.relay.expr import TupleWrapper
from baton.relay.passes.lower_qnn import as_configured
from baton.runtime import values
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import solve
from baton.runtime.ndarray import Device, require_cpu
from baton.runtime.values import ConstructorValue


def _configured(module: IRModule) -> IRModule:
    return IRModule(
        {name: as_configured(function) for name, function in module.functions.items()}, module.type_definitions
    )


class Executor:
    def __init__(self, mod: IRModule | None, device: Device | None = None, target: Any = "llvm") -> None:
        require_cpu(device)
        self.mod, self.device, self.target = IRModule() if mod is None else mod, device or Device(), target

    def evaluate(self, expr: Expr | TupleWrapper | None = None, binds: Mapping[ir.Var, Any] | None = None) -> Any:
        """The value of `expr`, by default `main`. A function comes back as a Python function."""
        expr = self.mod.get_global_var("main") if expr is None else expr
        expr = expr.astuple() if isinstance(expr, TupleWrapper) else expr
        for variable, value in (binds or {}).items():
            expr = ir.Let(variable, value if isinstance(value, Expr) else ir.Constant(values.from_public(value)), expr)
        is_function = isinstance(expr, Function | GlobalVar)
        module = ir.infer_types(with_entry(self.mod, expr if is_function else Function([], expr)))
        kept = {state.input for state in state_of(module)}
        params = [param for param in module["main"].params if param.name_hint not in kept]
        run = self._keeping_state(module) if kept else self._prepare(module)

        def call(*args: Any, **kwargs: Any) -> Any:
            return run(self._arguments(params, args, kwargs))

        return call if is_function else call()

    def _prepare(self, module: IRModule) -> Callable[[list[Any]], Any]:
        """A function from the internal values of the arguments of `main` to its public result."""
        raise NotImplementedError

    def _keeping_state(self, module: IRModule) -> Callable[[list[Any]], Any]:
        """Only a compiled model has a session, so every kind of executor uses one."""
        model = compile_graph(module, self.target)
        return lambda arguments: run_in_order(model, arguments)

    def _arguments(self, params: Sequence[ir.Var], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        names = [param.name_hint for param in params]
        rest = names[len(args) :]
        if len(args) > len(params) or {*kwargs} & {*names} != {*rest}:
            given = ", ".join([f"{len(args)} by position", *map(repr, kwargs)])
            raise InputError(f"the function takes ({', '.join(names)}), and is given {given}")
        if unused := [name for name in kwargs if name not in names]:
            warn(f"the function has no parameter named {', '.join(unused)}")
        converted = []
        for param, value in zip(params, [*args, *(kwargs[name] for name in rest)], strict=True):
            if isinstance(value, Expr) and not isinstance(value, ir.Constant):
                value = Interpreter(self.mod)._value(value)
            converted.append(values.from_public(value, layout(param.checked_type), param.name_hint))
        tensors = [
            (p, value) for p, value in zip(params, converted, strict=True) if isinstance(p.checked_type, TensorType)
        ]
        solve([TensorSpec(p.name_hint, p.tensor_type.shape, "") for p, _ in tensors], [x.shape for _, x in tensors])
        return converted


class _Callable:
    """A closure that a program returned. Python can call it, or hand it back."""

    def __init__(self, closure: Closure, executor: Interpreter) -> None:
        self._closure, self._executor = closure, executor

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._executor._arguments(self._closure.function.params, args, kwargs)
        return self._executor._public(interpreter.call(self._closure, arguments))


class Interpreter(Executor):
    """Evaluates the program as it is written, on NumPy."""

    def _prepare(self, module: IRModule) -> Callable[[list[Any]], Any]:
        main = interpreter.evaluate(as_configured(module["main"]), module=_configured(module))
        return lambda arguments: self._public(interpreter.call(main, arguments))

    def _value(self, expr: Expr) -> Any:
        module = ir.infer_types(with_entry(self.mod, Function([], expr)))
        return interpreter.evaluate(as_configured(module["main"].body), module=_configured(module))

    def _public(self, value: Any) -> Any:
        return values.to_public(
            value,
            lambda tag, fields: ConstructorValue(tag, fields, self.mod.get_constructor(tag)),
            lambda other: _Callable(other, self) if isinstance(other, Closure) else other,
        )


class GraphExecutor(Executor):
    """Compiles the program to one native call."""

    def _prepare(self, module: IRModule) -> Callable[[list[Any]], Any]:
        if not all(isinstance(param.checked_type, TensorType) for param in module["main"].params):
            return VMExecutor(module, self.device, self.target)._prepare(module)  # It takes any kind of argument.
        model, result = compile_graph(module, self.target), module["main"].body.checked_type

        def run(arguments: list[Any]) -> Any:
            outputs = iter(model.run(dict(zip(model.input_names, arguments, strict=True))).values())

            def nest(type_: Type) -> Any:
                return tuple(map(nest, type_.fields)) if isinstance(type_, TupleType) else next(outputs)

            return values.to_public(nest(result))

        return run


class VMExecutor(Executor):
    """Compiles the program to bytecode that calls native regions."""

    def _prepare(self, module: IRModule) -> Callable[[list[Any]], Any]:
        from baton.relay.backend import vm

        machine = vm.VirtualMachine(vm.compile(module, target=self.target), self.device)
        return lambda arguments: machine.run(*arguments)


def executor_for(kind: str) -> type[Executor]:
    kinds = {"debug": Interpreter, "graph": GraphExecutor, "aot": GraphExecutor, "vm": VMExecutor}
    if kind not in kinds:
        raise UnsupportedError(f"there is no executor named {kind!r}; the kinds are {', '.join(kinds)}")
    return kinds[kind]
