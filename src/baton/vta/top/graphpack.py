"""Putting a part of a Relay function in the packed layout."""

from typing import Any

from baton import BatonError, IRModule, relay
from baton.vta.top.packing import Packer, operator_name, post_order

__all__ = ["get_subgraph", "graph_pack"]


def get_subgraph(
    expr: Any, start_name: str, stop_name: str, start_name_idx: int | None, stop_name_idx: int | None, count_meta: bool
) -> Any:
    """`expr` with `bitpack_start` on the start operator's result, and `bitpack_end` on each tensor that leaves.

    The region lies between the first call of `start_name` and, on every path, the next call of `stop_name`. An index
    picks one call instead. It counts the bindings of the A-normal form, and constants only with `count_meta`.
    """
    root = _typed(expr, relay.transform.ToGraphNormalForm())
    nodes = post_order(root)
    kinds = (relay.Call, relay.Tuple, relay.TupleGetItem, *([relay.Constant] if count_meta else []))
    bindings = [node for node in nodes if isinstance(node, kinds)]

    def calls(name: str, index: int | None) -> list[Any]:
        found = {number: node for number, node in enumerate(bindings) if operator_name(node) == name}
        if not found or index not in (None, *found):
            others = f" at the index {index}; it has one at {', '.join(map(str, found))}" if found else ""
            raise BatonError(f"the function has no {name}{others}")
        return list(found.values()) if index is None else [found[index]]

    start = calls(start_name, start_name_idx)[0]
    if not (region := _between(nodes, start, set(calls(stop_name, stop_name_idx)))):
        raise BatonError(f"no {stop_name} comes after the {start_name} at which packing starts")
    done: dict[Any, Any] = {}
    ended: dict[Any, Any] = {}

    def leaving(node: Any) -> Any:
        if node not in region:
            return done.get(node, node)
        if node not in ended:
            if isinstance(node, relay.Tuple):
                ended[node] = node.with_children(list(map(leaving, node.fields)))
            else:
                is_tensor = isinstance(node.checked_type, relay.TensorType)
                ended[node] = relay.annotation.bitpack_end(done[node]) if is_tensor else done[node]
        return ended[node]

    for node in nodes:
        done[node] = node.with_children([done.get(c, c) if node in region else leaving(c) for c in node.children])
        if node is start:
            done[node] = relay.annotation.bitpack_start(done[node])
    return _typed(done[root])


def _between(nodes: list[Any], start: Any, stops: set[Any]) -> set[Any]:
    """What comes from `start` through no stop, and leads to one."""
    open_, closed, reached = {start}, set[Any](), set[Any]()
    for node in nodes:
        if not closed.isdisjoint(node.children):
            closed.add(node)
        if not open_.isdisjoint(node.children):
            if node in stops:
                reached.add(node)
                closed.add(node)
            elif node not in closed:
                open_.add(node)
    region: set[Any] = set()
    for node in reversed(nodes):
        if node in reached or node in region:
            region |= open_.intersection(node.children)
    return region


def graph_pack(
    expr: Any,
    bfactor: int,
    cfactor: int,
    weight_bits: int,
    start_name: str = "nn.max_pool2d",
    stop_name: str = "nn.global_avg_pool2d",
    start_name_idx: int | None = None,
    stop_name_idx: int | None = None,
    count_meta: bool = False,
    device_annot: bool = False,
    annot_start_name: str = "nn.conv2d",
    annot_end_name: str = "annotation.stop_fusion",
) -> Any:
    """A function with the same results, in which the region of `get_subgraph` has blocks of `bfactor` x `cfactor`.

    The last three arguments have no effect, since partitioning decides what runs on the device.
    """
    if not isinstance(expr, relay.Function):
        raise BatonError(f'graph_pack takes a function, such as module["main"], not {type(expr).__name__}')
    if weight_bits < 8:
        raise BatonError(f"weights have 8 bits or more, not {weight_bits}")
    marked = get_subgraph(expr, start_name, stop_name, start_name_idx, stop_name_idx, count_meta)
    return _typed(Packer(bfactor, cfactor).packed(marked))


def _typed(expr: Any, *passes: Any) -> Any:
    module = IRModule.from_expr(expr)
    for each in (*passes, relay.transform.InferType()):
        module = each(module)
    return module["main"] if isinstance(expr, relay.Function) else module["main"].body
