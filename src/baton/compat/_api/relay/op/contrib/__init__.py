"""`tvm.relay.op.contrib`."""
