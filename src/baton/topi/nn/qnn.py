"""The numbers that stand for element types in `relay.qnn.simulated_quantize` and `simulated_dequantize`."""

from baton.ops.qnn.simulation import DTYPE_CODES as SQNN_DTYPE_TO_CODE

__all__ = ["SQNN_CODE_TO_DTYPE", "SQNN_DTYPE_TO_CODE"]

SQNN_CODE_TO_DTYPE = {code: name for name, code in SQNN_DTYPE_TO_CODE.items()}
