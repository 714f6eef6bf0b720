"""Bringing a program into the form in which back ends get the most of it."""

from collections.abc import Hashable

from baton import ir
from baton.base import dims
from baton.compiler.passes.dynamic_to_static import dynamic_to_static
from baton.compiler.passes.effects import Effects, is_stateful
from baton.compiler.passes.fold_constants import fold_call, fold_program
from baton.compiler.passes.graph_normal_form import to_graph_normal_form
from baton.ir import Call, Expr, Function, IRModule, Rules, Tuple, TupleGetItem, TupleType, rebuilt, rewrite, rule
from baton.ops.assumption import Assume
from baton.ops.base import Operator
from baton.ops.creation import NdarraySize, ShapeOf, Sizes
from baton.transforms.offload.partitioning.dataflow import Dataflow, host_functions
from baton.transforms.offload.partitioning.sizes import told_by


def folded(module: IRModule) -> IRModule:
    """The typed module without lets, where it can do without, and with its weights and shapes as constants."""
    result, effects = module.clone(), Effects(module)
    for name, function in host_functions(module):
        better = dynamic_to_static(fold_program(to_graph_normal_form(function, effects)))
        if not effects[function.body]:  # Reading a size from a type drops what computed the tensor.
            better = rewrite(better, Rules(read_sizes, fold_sizes))
        better = fold_program(better)
        assert isinstance(better, Function)
        result[name] = _assuming_first(better)
    return ir.infer_types(result)


def _assuming_first(function: Function) -> Function:
    """A graph with its checks of sizes on an input. They stay on the host, and there they split no subgraph."""
    nodes, told = ir.post_order(function.body), told_by(function.params)
    inputs = [x for x in nodes if x in function.params and isinstance(x.known_type, ir.TensorType)]
    if not inputs or any(isinstance(node, ir.If | ir.Match | Function) for node in nodes):
        return function
    checks = dict.fromkeys(
        node
        for node in nodes
        if isinstance(node, Call) and isinstance(node.attrs, Assume)
        if all(dims.symbols(size) <= told.keys() for size in (*node.attrs.sizes, *node.attrs.least))
    )
    if not checks:
        return function
    done: dict[Expr, Expr] = {inputs[0]: inputs[0]}
    for check in checks:
        done[inputs[0]] = check.with_children([done[inputs[0]]])
    for node in ir.post_order(function.body, done):
        done[node] = done[node.children[0]] if node in checks else rebuilt(node, done)
    return function.with_body(done[function.body])


@rule(ShapeOf, NdarraySize)
def read_sizes(call: Call) -> Expr | None:
    """shape_of(x) -> the sizes in the type of x"""
    [data] = call.args
    is_known = isinstance(data.known_type, ir.TensorType) and dims.ANY not in data.known_type.shape
    return call.attrs.expand(data) if is_known else None


@rule(Operator)
def fold_sizes(call: Call) -> Expr | None:
    """op(sizes...) -> sizes"""
    operands = ir.leaves(*call.args)
    has_sizes = any(isinstance(operand, Call) and isinstance(operand.attrs, Sizes) for operand in operands)
    return fold_call.function(call) if has_sizes and call.known_type and not is_stateful(call.attrs.op) else None


def with_open_tuples(graph: Dataflow) -> Expr:
    """The same computation, in which only tensors pass from one operation to another.

    Each tuple that an operation gives is taken apart at once, and each that it takes is made for it alone.
    """
    done: dict[Expr, Expr] = {}
    opened: set[Expr] = set()
    items: dict[Hashable, Expr] = {}

    def field(whole: Expr, index: int) -> Expr:
        if isinstance(whole, Tuple):
            return whole.fields[index]
        if (whole, index) not in items:
            items[whole, index] = TupleGetItem(whole, index, whole.span)
        return items[whole, index]

    def spread(value: Expr) -> Expr:
        if not isinstance(type_ := value.checked_type, TupleType):
            return value
        literal = Tuple([spread(field(value, index)) for index in range(len(type_.fields))], value.span)
        opened.add(literal)
        return literal

    for node in graph.nodes:
        if isinstance(node, Call) and node in graph.operations:
            callee = node.children[: len(node.children) - len(node.args)]
            done[node] = spread(node.with_children([*callee, *(spread(done[arg]) for arg in node.args)]))
        elif isinstance(node, TupleGetItem) and done[node.tuple_value] in opened:
            done[node] = field(done[node.tuple_value], node.index)
        else:
            done[node] = rebuilt(node, done)
    return done[graph.root]
