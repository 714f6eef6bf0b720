"""`tvm.autotvm.graph_tuner`."""
