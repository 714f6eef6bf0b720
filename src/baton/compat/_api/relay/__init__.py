"""What `tvm.relay` has besides `baton.relay`: older spellings, and TVM's other paths to the same names."""

from baton.ir import IRModule as Module
