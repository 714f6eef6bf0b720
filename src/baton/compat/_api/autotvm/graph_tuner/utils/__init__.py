"""`tvm.autotvm.graph_tuner.utils`."""
