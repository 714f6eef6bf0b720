"""What the converters of the domain com.microsoft share."""

from dataclasses import replace
from typing import Any, cast

from baton.base.errors import UnsupportedError
from baton.frontends.onnx.registry import Node, converter_for
from baton.ir import Expr

DOMAIN = "com.microsoft"
_OPSET = 21  # The version of the standard operators that the fused ones are made of.


def refuse(**features: object) -> None:
    for name, value in features.items():
        if isinstance(value, Expr) or value:
            raise UnsupportedError(f"it uses {name}")


def standard_operator(node: Node, op_type: str, *inputs: Expr | None, **attributes: Any) -> Expr:
    converter = converter_for(op_type, _OPSET)
    assert converter
    results = converter(replace(node, op_type=op_type, opset=_OPSET), *inputs, **attributes)
    return cast(Expr, results[0] if isinstance(results, list) else results)


def biased(x: Expr, bias: Expr | None) -> Expr:
    return x if bias is None else x + bias
