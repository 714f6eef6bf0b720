"""Getting a graph's symbolic sizes ready for compiling."""

from collections.abc import Mapping, Sequence

from baton import ir
from baton.base import dims, dtypes, limits
from baton.base.dims import ANY, Dim, Size, Symbol, Unknown
from baton.base.errors import OpenSizeError
from baton.ir import Call, Function, TensorType, TupleType, Type
from baton.ir.signature import input_specs
from baton.ops.assumption import conditions_of
from baton.runtime.artifact import Requirement
from baton.runtime.inputs import check_names, solve


def is_open(type_: Type, kind: type[Dim] = Unknown) -> bool:
    """Whether a tensor or a tuple has a size of this kind: by default, `Any`."""
    if isinstance(type_, TensorType):
        return any(isinstance(size, kind) for size in type_.shape)
    return isinstance(type_, TupleType) and any(is_open(field, kind) for field in type_.fields)


def specialized_params(main: Function, shapes: Mapping[str, Sequence[int]]) -> tuple[list[ir.Var], dict[Symbol, int]]:
    """Parameters of the given shapes, with a name for every size that is still unknown; and the sizes that it fixes."""
    specs = {spec.name: spec for spec in input_specs(main)}
    check_names(shapes, specs)
    sizes = solve([specs[name] for name in shapes], [TensorType(shape).concrete_shape for shape in shapes.values()])
    params = []
    for param, spec in zip(main.params, specs.values(), strict=True):
        named: list[Size] = [Symbol(f"{spec.name}[{i}]") if size is ANY else size for i, size in enumerate(spec.shape)]
        shape = shapes.get(spec.name, [dims.substitute(size, sizes) for size in named])
        params.append(ir.Var(spec.name, TensorType(shape, spec.dtype), param.span))
    return params, sizes


def specialize(main: Function, shapes: Mapping[str, Sequence[int]]) -> Function:
    """The graph `main` over its `specialized_params`."""
    params, sizes = specialized_params(main, shapes)
    if not shapes and not any(is_open(param.checked_type) for param in main.params):
        return main
    done: dict[ir.Expr, ir.Expr] = dict(zip(main.params, params, strict=True))
    for node in ir.post_order(main.body, done):
        children = [done[child] for child in node.children]
        if isinstance(node, Call):
            done[node] = Call(node.op, children, node.attrs.substitute(sizes), span=node.span)
        else:
            done[node] = node.with_children(children)
    return Function(params, done[main.body], attrs=main.attrs)


def check_sizes(root: ir.Expr) -> None:
    """Refuse a tensor that is beyond the limit, before any pass spends time or memory on it."""
    for node in ir.post_order(root):
        if isinstance(type_ := node.known_type, TensorType):
            name = node.name_hint if isinstance(node, ir.Var) else node.span and str(node.span)
            role = f"the tensor {name!r}" if name else "a tensor"
            limits.check_size(type_.shape, dtypes.itemsize(type_.dtype), role)


def input_symbols(main: Function) -> tuple[Symbol, ...]:
    """The symbols that the inputs' shapes give values to. They must be all that the graph uses."""
    symbols = {size: None for spec in input_specs(main) for size in spec.shape if isinstance(size, Symbol)}
    for node in ir.post_order(main):
        for size in node.checked_type.shape if isinstance(node.checked_type, TensorType) else ():
            if size is ANY or not dims.symbols(size) <= symbols.keys():
                raise OpenSizeError(f"the size {size} does not follow from the shapes of the inputs")
    return tuple(symbols)


def requirements(main: Function) -> tuple[Requirement, ...]:
    """What the type rules had to take on trust, for the model to check when it is given its inputs."""
    return tuple(
        Requirement(condition, f"node {str(call.span)!r} ({call.attrs.op.name})" if call.span else call.attrs.op.name)
        for condition, call in conditions_of(ir.post_order(main.body)).items()
    )
