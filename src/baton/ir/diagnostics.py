"""Type errors that name the operator, the place, the types and the fix."""

from collections.abc import Sequence

from baton.base.errors import BatonError, OpenSizeError, OpError, TypeCheckError
from baton.ir.expr import Call, Constant, Expr, GlobalVar, Op, Var
from baton.ir.printer import format_attrs
from baton.ir.text.spelling import scalar
from baton.ir.types import Type, describe


def type_error(node: Expr, error: BatonError, types: Sequence[Type] = ()) -> TypeCheckError:
    """`error`, as it arose at `node`, whose inputs had `types`."""
    origin = "" if not node.span else f", at {node.span}" if node.span.line else f', from node "{node.span}"'
    lines = [str(error), f"  at    {_sketch(node)}{origin}"]
    if isinstance(node, Call) and isinstance(node.op, Op):
        lines[0] = f"{node.op.name}: {error}"
        if types:
            inputs = (f"{name}: {describe(type_)}" for name, type_ in zip(node.attrs.inputs, types, strict=False))
            lines.append(f"  with  {', '.join(inputs)}")
    if isinstance(error, OpError) and error.fix:
        lines.append(f"  fix   {error.fix}")
    return (OpenSizeError if isinstance(error, OpenSizeError) else TypeCheckError)("\n".join(lines))


def _sketch(node: Expr, depth: int = 1) -> str:
    """A node and just enough of its operands to recognise it."""
    match node:
        case Var():
            return f"%{node.name_hint}"
        case GlobalVar():
            return f"@{node.name_hint}"
        case Constant():
            return scalar(node.value) or "constant"
        case Call():
            operands = [*(_sketch(arg, 0) for arg in node.args), *format_attrs(node.attrs)] if depth else ["..."]
            return f"{_sketch(node.op, 0)}({', '.join(operands)})"
    return str(getattr(node, "name", None) or getattr(node, "name_hint", None) or type(node).__name__)
