"""What programs use that carry their own, older, `expr2graph`."""

import re
from collections.abc import Collection
from typing import Any

from baton.autotvm.graph_tuner.utils import expr2graph
from baton.autotvm.task.topi_integration import TaskExtractEnv, as_operator
from baton.ir import Expr, Op

OP2COMPUTE = {name: [Op.get(f"nn.{name}")] for name in ("conv2d", "dense")}


def _expr2graph_impl(
    expr: Expr,
    target_ops: Collection[Op | str],
    node_dict: dict[Expr, int],
    node_list: list[dict[str, Any]],
    tvm_target: Any = "llvm",
) -> None:
    """Each target operator's "op" is as the caller spelled it, and it leaves one task in the shared environment."""
    env, known = TaskExtractEnv.current or TaskExtractEnv(), len(node_list)
    tasks, spelling = list(env.task_collection), {as_operator(operator): operator for operator in target_ops}
    expr2graph(expr, target_ops, node_dict, node_list, tvm_target)
    for node in node_list[known:]:
        if "workloads" in node:
            node["op"], workload = spelling[node["op"]], node["workloads"][0]
            tasks.append((workload[0], workload[1:]))
    env.task_collection = tasks


def _replace_device_with_tracing(target: Any) -> str:
    """How TVM's programs name a target that is built for only to collect its tasks."""
    replaced, count = re.subn(r"-device=.*?(?=\s+-|$)", "-device=tracing", str(target))
    return replaced if count else f"{target} -device=tracing"
