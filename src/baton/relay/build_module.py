"""Building a module for the graph executor or the ahead-of-time one, and choosing an executor."""

from collections.abc import Iterable, Mapping
from typing import Any

from baton.base.errors import ArgumentError, UnsupportedError
from baton.ir import Function, IRModule
from baton.relay import transform
from baton.relay.backend import options
from baton.relay.backend.aot import AOTExecutorFactoryModule
from baton.relay.backend.binding import bind_params_by_name
from baton.relay.backend.executors import Executor, GraphExecutor, executor_for
from baton.relay.backend.frozen import digests
from baton.relay.backend.graph_executor import GraphExecutorFactoryModule
from baton.relay.backend.preparation import as_module, compile_graph, prepare
from baton.runtime.model import note_frozen
from baton.runtime.ndarray import Device, NDArray
from baton.te import targets

__all__ = ["GraphExecutor", "bind_params_by_name", "build", "build_config", "create_executor", "optimize"]


def build(
    ir_mod: IRModule | Function | None = None,
    target: Any = None,
    target_host: Any = None,
    executor: Any = "graph",
    runtime: Any = "cpp",
    workspace_memory_pools: None = None,
    constant_memory_pools: None = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
    *,
    mod: IRModule | Function | None = None,
) -> GraphExecutorFactoryModule | AOTExecutorFactoryModule:
    """Compile `main`, with `params` as constants. The code is the same at every `opt_level`. `mod` is an older name."""
    targets.check_host(target, target_host)
    if isinstance(executor, Mapping):  # Before there was a choice of executor, the parameters came fourth.
        executor, params = "graph", executor
    if not isinstance(executor, options.Executor):
        executor = options.Executor(getattr(executor, "name", executor))
    if workspace_memory_pools or constant_memory_pools:
        raise UnsupportedError("Baton plans its own memory, and does not take memory pools")
    module = as_module(mod if ir_mod is None else ir_mod)
    main = bind_params_by_name(module["main"], params or {})
    frozen, module["main"] = digests(module, params), main
    if executor.name == "aot":
        runtime = runtime if isinstance(runtime, options.Runtime) else options.Runtime(runtime)
        return AOTExecutorFactoryModule(
            module, targets.describe(target), executor, runtime, mod_name or "default", frozen
        )
    model = note_frozen(compile_graph(module, target), frozen)
    return GraphExecutorFactoryModule(module, targets.describe(target), model, mod_name)


def optimize(
    mod: IRModule | Function, target: Any = None, params: Mapping[str, Any] | None = None
) -> tuple[IRModule, dict[str, NDArray]]:
    """`mod` simplified and grouped into primitive functions, still in Relay's own operators."""
    passes = [
        transform.SimplifyInference(),
        transform.EliminateCommonSubexpr(),
        transform.SimplifyExpr(),
        transform.FoldConstant(),
        transform.FoldScaleAxis(),
        transform.FoldConstant(),
        transform.FuseOps(),
    ]
    with targets.describe(target):
        return transform.Sequential(passes)(prepare(mod, params)), {}


def build_config(
    opt_level: int = 2,
    required_pass: Iterable[str] | None = None,
    disabled_pass: Iterable[str] | None = None,
    trace: object = None,
) -> transform.PassContext:
    return transform.PassContext(opt_level, required_pass, disabled_pass, trace=trace)


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: Device | None = None,
    target: Any = "llvm",
    params: Mapping[str, Any] | None = None,
    *,
    ctx: Device | None = None,
) -> Executor:
    """`kind` is "debug" for the NumPy interpreter; "graph", "aot" and "vm" are native. `ctx` is an older `device`."""
    if mod is not None and (params or not isinstance(mod, IRModule)):
        mod = as_module(mod)
        mod["main"] = bind_params_by_name(mod["main"], params or {})
    if not isinstance(kind, str):
        raise ArgumentError(f'the kind of executor, such as "graph", comes first, not {type(kind).__name__}')
    return executor_for(kind)(mod, device or ctx, target)
