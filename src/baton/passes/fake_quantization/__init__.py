"""Turning float operators between `qnn.dequantize` and `qnn.quantize` into operators on the integers themselves."""

from baton.passes.fake_quantization import arithmetic, functions  # noqa: F401  They fill the table of rules.
from baton.passes.fake_quantization.affine import AffineType, TensorAffineType, TupleAffineType
from baton.passes.fake_quantization.regions import to_integer

__all__ = ["AffineType", "TensorAffineType", "TupleAffineType", "to_integer"]
