"""Packing the outputs of each subgraph into one tensor, for devices that have a single output."""

from collections.abc import Iterator
from itertools import accumulate

from baton import ir
from baton.base import dims, dtypes
from baton.base.errors import UnsupportedError
from baton.compiler.passes.bindings import fresh
from baton.ir import Call, Expr, Function, GlobalVar, IRModule, TensorType, Tuple, TupleGetItem, TupleType, Type
from baton.ops.base import leaves_of
from baton.ops.shape import reshape
from baton.ops.slicing import Concatenate, Split
from baton.ops.unary import Cast, Reinterpret
from baton.relay.passes.compiler_functions import is_for


def pack_outputs(module: IRModule, compiler: str = "") -> IRModule:
    """Each subgraph of the typed module (of `compiler`, if given) returns its flattened outputs end to end.

    Outputs of mixed element types travel as signed integers of the widest's width, which keep every bit.
    """
    packed = {
        name: function
        for name, function in module.functions.items()
        if is_for(function, compiler)
        and isinstance(function.body.checked_type, TupleType)
        and _leaf_types(name, function.body.checked_type)
    }
    result = module.clone()
    for name, function in packed.items():
        carrier = _carrier(_leaf_types(name, function.body.checked_type))
        parts = [_converted(reshape(leaf, [leaf.tensor_type.size]), carrier) for leaf in leaves_of(function.body)]
        result[name] = Function(
            function.params, Concatenate(0)(Tuple(parts)), None, None, function.attrs, function.span
        )
    subgraphs = result.clone()
    return result.map_functions(lambda function: _unpacking(function, packed, subgraphs))


def _leaf_types(name: GlobalVar, type_: Type) -> list[TensorType]:
    if isinstance(type_, TupleType):
        return [leaf for field in type_.fields for leaf in _leaf_types(name, field)]
    if not isinstance(type_, TensorType) or dims.ANY in type_.shape:
        raise UnsupportedError(f"the outputs of @{name.name_hint} cannot be packed: {type_} has no known size")
    return [type_]


def _integer(dtype: str) -> str:
    return f"int{8 * dtypes.itemsize(dtype)}"


def _carrier(types: list[TensorType]) -> str:
    names = {type_.dtype for type_ in types}
    return types[0].dtype if len(names) == 1 else _integer(max(names, key=dtypes.itemsize))


def _converted(value: Expr, dtype: str) -> Expr:
    """The bits of `value` as `dtype`, by way of the integers of both widths."""
    if (source := value.tensor_type.dtype) == dtype:
        return value
    for step in (_integer(source), _integer(dtype), dtype):
        if (current := value.tensor_type.dtype) != step:
            keeps_bits = dtypes.itemsize(current) == dtypes.itemsize(step) and "bool" not in (current, step)
            value = Reinterpret(step)(value) if keeps_bits else Cast(step)(value)
    return value


def _unpacking(caller: Function, packed: dict[GlobalVar, Function], module: IRModule) -> Function:
    def unpacked(name: GlobalVar, args: list[Expr]) -> Expr:
        whole, call = packed[name].body.checked_type, Call(name, args)
        call.remember_type(module[name].body.checked_type)
        types = _leaf_types(name, whole)
        pieces = Split(tuple(accumulate(type_.size for type_ in types[:-1])))(call) if len(types) > 1 else Tuple([call])
        leaves = (
            reshape(_converted(TupleGetItem(pieces, n), type_.dtype), type_.shape) for n, type_ in enumerate(types)
        )
        return _nested(whole, leaves)

    done: dict[Expr, Expr] = {}
    for node in ir.post_order(caller):
        with ir.located(node.span):
            if isinstance(node, Call) and isinstance(node.op, GlobalVar) and node.op in packed:
                done[node] = unpacked(node.op, [done[arg] for arg in node.args])
            elif isinstance(node, GlobalVar) and node in packed:  # For where it is passed around as a value.
                params = list(map(fresh, packed[node].params))
                done[node] = Function(params, unpacked(node, list(params)))
            else:
                done[node] = ir.rebuilt(node, done)
    return caller.with_body(done[caller.body])


def _nested(type_: Type, leaves: Iterator[Expr]) -> Expr:
    return Tuple([_nested(field, leaves) for field in type_.fields]) if isinstance(type_, TupleType) else next(leaves)
