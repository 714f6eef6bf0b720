"""`tvm.te.tensor`."""

from baton.ir.te.tensor import Operation, Tensor, TensorSlice
from baton.te import ComputeOp, ExternOp, PlaceholderOp, ScanOp, TensorComputeOp
