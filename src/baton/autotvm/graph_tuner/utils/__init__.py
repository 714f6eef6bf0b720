"""A function as a list of nodes, and the questions that the graph tuner asks of it."""

from baton.autotvm.graph_tuner.utils.traverse_graph import expr2graph, get_direct_ancestor, get_in_nodes, get_out_nodes
from baton.autotvm.graph_tuner.utils.utils import bind_inputs, has_multiple_inputs, is_boundary_node

__all__ = [
    "bind_inputs",
    "expr2graph",
    "get_direct_ancestor",
    "get_in_nodes",
    "get_out_nodes",
    "has_multiple_inputs",
    "is_boundary_node",
]
