"""A module as one graph of fixed shapes, or the reason why it would need a heap."""

from collections.abc import Mapping, Sequence

from baton import ir
from baton.base import dims
from baton.base.errors import UnsupportedError
from baton.compiler import shapes
from baton.compiler.models import plain_graph
from baton.compiler.vm.grouping import tidy
from baton.compiler.vm.staging import stage
from baton.compiler.vm.statements import Block, Graph, Statement, walk
from baton.ir import Expr, Function, FuncType, IRModule, TensorType, TupleType, Type
from baton.ir.signature import input_specs, output_specs
from baton.ir.state import grows, state_of

_CLOSURES, _DATA_TYPES, _REFERENCES = "closures", "algebraic data types", "references"
_UNBOUNDED, _NO_LOOP = "unbounded shapes", "is not a loop over tensors of fixed shapes"
# What each of the machine's instructions is a sign of, the most telling first.
_REASONS = {
    **dict.fromkeys(("construct", "test_tag", "member"), _DATA_TYPES),
    **dict.fromkeys(("ref", "read", "write"), _REFERENCES),
    "measure": f"{_UNBOUNDED}: the size of a tensor depends on the data",
    **dict.fromkeys(
        ("closure", "apply", "tail_apply"),
        f"{_CLOSURES}: a function is chosen as the model runs, or a local one calls itself and {_NO_LOOP}",
    ),
    **dict.fromkeys(("call", "tail_call"), f"recursion that {_NO_LOOP}"),
    "switch": f"{_UNBOUNDED}: the arms of a branch give tensors of different shapes, or it is nested too deeply",
}


def _refusal(reason: str, culprits: Sequence[Expr] = ()) -> UnsupportedError:
    reason += next((f", at {str(node.span)!r}" for node in culprits if node.span), "")
    return UnsupportedError(
        f"the model cannot become C, which has no heap: it needs one for {reason}. The llvm target runs such models"
    )


def static_graph(module: IRModule, input_shapes: Mapping[str, Sequence[int]]) -> Function:
    """`main` as nothing but operators, among them branches, loops and the subgraphs of back ends."""
    module = ir.infer_types(module)
    main = module["main"]
    for type_ in (*(param.checked_type for param in main.params), main.body.checked_type):
        _check_signature(type_)
    params, _ = shapes.specialized_params(main, input_shapes)
    for old, new in (each.check(input_specs(main), output_specs(main)) for each in state_of(module)):
        if any(map(grows, old.shape, new.shape)):
            raise _refusal(f"{_UNBOUNDED}: its state {old.name!r} grows from {old} to {new}")
    for spec in input_specs(Function(params, main.body)):
        if not dims.is_fixed(spec.shape):
            example = f"{spec.name}:{[size if isinstance(size, int) else 1 for size in spec.shape]}".replace(", ", ",")
            raise UnsupportedError(
                f"the model cannot become C, which has no heap for {_UNBOUNDED}: input {spec.name!r} is {spec}. "
                f'Fix its sizes with shapes=, or as in --input-shapes "{example}"'
            )
    return one_graph(module, input_shapes)


def one_graph(module: IRModule, input_shapes: Mapping[str, Sequence[int]]) -> Function:
    """As `static_graph`, for a typed module. Sizes may stay symbolic where it has no branches, loops or subgraphs."""
    if graph := plain_graph(module, input_shapes):
        return graph
    main = module["main"]
    params, _ = shapes.specialized_params(main, input_shapes)
    call = main(*params)
    call.remember_type(main.checked_type.ret_type)
    bodies = tidy([stage(module, {"main": Function(params, call)}, standalone=True)["main"]])
    _check_statements([statement for body in bodies for statement in walk(body.block)])
    result = _composed(bodies[0].block, dict(zip(bodies[0].params, params, strict=True)))
    return Function(params, result, attrs=main.attrs)


def _check_signature(type_: Type) -> None:
    if isinstance(type_, TupleType):
        for field in type_.fields:
            _check_signature(field)
    elif not isinstance(type_, TensorType):
        kind = (
            _CLOSURES if isinstance(type_, FuncType) else _REFERENCES if isinstance(type_, ir.RefType) else _DATA_TYPES
        )
        raise _refusal(f"{kind}: it takes or gives a value of type {type_}")


def _check_statements(statements: list[Statement]) -> None:
    present = {statement.op: statement for statement in reversed(statements)}
    for op, reason in _REASONS.items():
        if op in present:
            raise _refusal(reason, present[op].operands if op == "measure" else ())
    for statement in statements:
        if isinstance(statement.value, Graph) and any(
            shapes.is_open(x.checked_type, dims.Dim) for x in statement.results
        ):
            raise _refusal(_REASONS["measure"], statement.value.outputs)


def _composed(block: Block, values: dict[Expr, Expr]) -> Expr:
    """The value that straight-line statements return, given the `values` of the parameters' registers."""
    for statement in block:
        operands = [values[operand] for operand in statement.operands]
        match statement.op:
            case "region":
                results = ir.substitute(ir.Tuple(statement.value.outputs), values).children
            case "constant":
                results = (ir.Constant(statement.value),)
            case "tuple":
                results = (ir.Tuple(operands),)
            case "field":
                results = (operands[0].children[statement.value],)
            case _:
                results = tuple(operands)
        values.update(zip(statement.results, results, strict=False))
    return results[0]
