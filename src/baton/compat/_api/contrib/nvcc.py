"""`tvm.contrib.nvcc`, which scripts import whatever their target. Baton has no GPU, so it holds nothing."""
