"""Turning float operators between `qnn.dequantize` and `qnn.quantize` into operators on the integers themselves."""

from baton.relay.passes.fake_quantization import arithmetic, functions
from baton.relay.passes.fake_quantization.affine import AffineType, TensorAffineType, TupleAffineType
from baton.relay.passes.fake_quantization.regions import to_integer

__all__ = ["AffineType", "TensorAffineType", "TupleAffineType", "to_integer"]
