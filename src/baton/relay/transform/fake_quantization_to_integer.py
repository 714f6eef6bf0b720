"""The pass that turns dequantize, float operators and quantize into integer operators."""

from collections.abc import Iterable

from baton.compiler.passes.integers.affine import TensorAffineType, TupleAffineType
from baton.ir import Op
from baton.relay.passes.fake_quantization import to_integer
from baton.relay.transform.manager import FunctionPass, on_functions

__all__ = ["FakeQuantizationToInteger", "TensorAffineType", "TupleAffineType"]


def FakeQuantizationToInteger(
    hard_fail: bool = False, use_qat: bool = False, optional_qnn_ops: Iterable[str] | None = None
) -> FunctionPass:
    """Compute in integers whatever lies between `qnn.dequantize` and `qnn.quantize`.

    A region with an operator that has no integer form stays as it is, or with `hard_fail`, is an error. `use_qat` also
    converts operators that no quantize follows, where their scale needs none. "nn.softmax", and operators with a rule
    from `register_optional_fake_quantization_to_integer`, are converted only if they are among `optional_qnn_ops`.
    """
    optional = {Op.get(name).name for name in optional_qnn_ops or ()}
    return on_functions(
        "FakeQuantizationToInteger",
        0,
        lambda function, _: to_integer(function, hard_fail=hard_fail, use_qat=use_qat, optional=optional),
    )
