"""Listing a function's nodes, and finding the tunable layers before and after each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from baton import ir
from baton.autotvm.graph_tuner._base import OPT_OUT_OP
from baton.autotvm.graph_tuner.utils.utils import Node, has_multiple_inputs, is_boundary_node
from baton.autotvm.task import builtin
from baton.autotvm.task.builtin import Workload
from baton.autotvm.task.relay_integration import extract_from_program
from baton.autotvm.task.topi_integration import as_operator
from baton.base.errors import UnsupportedError
from baton.ir import Call, Constant, Expr, Function, IRModule, Op, TupleType, Var


def expr2graph(
    expr: Expr,
    target_ops: Iterable[Op | str],
    node_dict: dict[Expr, int],
    node_list: list[Node],
    tvm_target: Any = "llvm",
) -> None:
    """Add the nodes of `expr` to `node_list`, operands first, and their positions to `node_dict`.

    Each is a dict of "node", "op", "name", "types" and "inputs", which holds `[position, field, 0]` for each operand.
    A call of one of the `target_ops` also has "workloads" and "topi_op", the names of their tasks.
    """
    wanted, typed = set(map(as_operator, target_ops)), ir.infer_types(IRModule.from_expr(expr))["main"]
    nodes = ir.post_order(expr)[: -1 if isinstance(expr, Function) else None]
    twins = ir.post_order(typed)[:-1] if isinstance(expr, Function) else ir.post_order(typed.body)
    for node, twin in zip(nodes, twins, strict=True):
        if node in node_dict:
            continue
        type_ = twin.checked_type
        entry: Node = {"node": node, "op": None, "name": None, "inputs": _inputs(node, node_dict, node_list)}
        entry["types"] = list(type_.fields) if isinstance(type_, TupleType) else [type_]
        if isinstance(node, Var | Constant):
            entry["name"] = node.name_hint if isinstance(node, Var) else f"Constant_{len(node_list)}"
        elif isinstance(twin, Call):
            entry["op"] = twin.op
            if twin.op in wanted:
                entry["workloads"] = _workloads(twin, tvm_target)
                entry["topi_op"] = [workload[0] for workload in entry["workloads"]]
        node_dict[node] = len(node_list)
        node_list.append(entry)


def _inputs(node: Expr, node_dict: Mapping[Expr, int], node_list: Sequence[Node]) -> list[list[int]]:
    def tensors(operand: Expr) -> list[list[int]]:
        position = node_dict[operand]
        return node_list[position]["inputs"] if isinstance(operand, ir.Tuple | ir.TupleGetItem) else [[position, 0, 0]]

    match node:
        case ir.TupleGetItem(tuple_value=ir.Tuple() as whole):
            return tensors(whole.fields[node.index])
        case ir.TupleGetItem():
            return [[node_dict[node.tuple_value], node.index, 0]]
        case Var() | Constant() | ir.Tuple() | Call(op=Op()):
            return [each for child in node.children for each in tensors(child)]
    raise UnsupportedError(f"the graph tuner takes a graph of operators, and this has a {type(node).__name__}")


def _workloads(call: Call, target: Any) -> list[Workload]:
    if workload := builtin.workload_of(call):
        return [workload]
    params = [Var(f"x{number}", arg.checked_type) for number, arg in enumerate(call.args)]
    if not (tasks := extract_from_program(Function(params, call.with_children(params)), None, target)):
        raise UnsupportedError(f"the graph tuner cannot tune {call.attrs.op.name}: it has no task with fixed sizes")
    return [task.workload for task in tasks]


def get_direct_ancestor(
    node_list: Sequence[Node],
    visited_dict: dict[int, list[int]],
    target_ops: Collection[Op],
    node_idx: int,
    input_names: Collection[str],
) -> list[int]:
    """The nearest nodes before this one that decide a layout: target operators, joins and boundaries."""

    def nearest(index: int) -> ir.Steps[list[int]]:
        if is_boundary_node(node_list[index], input_names):
            return [index]
        if index not in visited_dict:
            found: list[int] = []
            for source, *_ in node_list[index]["inputs"]:
                found += [source] if _decides(node_list, source, target_ops, input_names) else (yield nearest(source))
            visited_dict[index] = list(dict.fromkeys(found))
        return visited_dict[index]

    return ir.drive(nearest(node_idx))


def _decides(node_list: Sequence[Node], index: int, target_ops: Collection[Op], input_names: Collection[str]) -> bool:
    return node_list[index]["op"] in target_ops or has_multiple_inputs(node_list, index, input_names, OPT_OUT_OP)


def get_in_nodes(
    node_list: Sequence[Node], target_ops: Collection[Op], input_names: Collection[str]
) -> dict[int, list[int]]:
    """The direct ancestors of each target operator, and of each join that follows one."""
    visited: dict[int, list[int]] = {}
    found: dict[int, list[int]] = {}
    for index, node in enumerate(node_list):
        if (
            node["op"]
            and not is_boundary_node(node, input_names)
            and _decides(node_list, index, target_ops, input_names)
        ):
            ancestors = get_direct_ancestor(node_list, visited, target_ops, index, input_names)
            if (ancestors and node["op"] in target_ops) or any(ancestor in found for ancestor in ancestors):
                found[index] = ancestors
    return found


def get_out_nodes(in_node_dict: Mapping[int, Sequence[int]]) -> dict[int, list[int]]:
    """The same edges, the other way round."""
    users: dict[int, list[int]] = {index: [] for index in in_node_dict}
    for index, ancestors in in_node_dict.items():
        for ancestor in ancestors:
            users.setdefault(ancestor, []).append(index)
    return users
