"""The layers of a network that `baton.tune` searches."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from baton import ir
from baton.base.errors import UnsupportedError
from baton.base.precision import Precision
from baton.relay.backend.preparation import current_precision, for_compiler, prepare
from baton.te import targets
from baton.transforms.tuning import tasks
from baton.transforms.tuning.layer import LayerSpec


@dataclass(frozen=True, eq=False)
class Network:
    module: ir.IRModule
    target: targets.Target
    precision: Precision
    workloads: frozenset[str]


@dataclass(frozen=True)
class ComputeDAG:
    layer: LayerSpec

    @property
    def flop_ct(self) -> int:
        return self.layer.flops

    def __str__(self) -> str:
        operands = ", ".join(str(operand.type) for operand in self.layer.operands)
        return f"{self.layer.attrs.op.name}({operands}) -> {self.layer.result}"


@dataclass(frozen=True, eq=False)
class SearchTask:
    workload_key: str
    desc: str
    compute_dag: ComputeDAG
    network: Network = field(repr=False)

    def __new__(cls, *args: object, **kwargs: object) -> "SearchTask":
        if "func" in kwargs or (args and callable(args[0])):
            raise UnsupportedError("tasks come from extract_tasks; to tune a kernel of your own, use autotvm.template")
        return super().__new__(cls)

    @property
    def target(self) -> targets.Target:
        return self.network.target


def extract_tasks(
    mod: ir.IRModule | ir.Function,
    params: Mapping[str, Any] | None,
    target: Any,
    target_host: Any = None,
    hardware_params: object = None,
    include_simple_tasks: bool = False,
    dump_workload_to_dag_log: None = None,
    opt_level: int = 3,
    other_targets: None = None,
) -> tuple[list[SearchTask], list[int]]:
    """The distinct convolutions and matrix products of fixed sizes, and how many layers each stands for."""
    targets.check_host(target, target_host)
    module, precision = ir.infer_types(for_compiler(prepare(mod, params), target)), current_precision()
    found = tasks.extract(module, targets.resolve(target), precision, {})
    network = Network(module, targets.describe(target), precision, frozenset(task.workload for task in found))
    described = [SearchTask(task.workload, task.layer.attrs.op.name, ComputeDAG(task.layer), network) for task in found]
    return described, [len(task.places) for task in found]
