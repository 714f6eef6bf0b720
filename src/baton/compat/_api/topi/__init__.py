"""`tvm.topi`, as far as Relay programs use it."""
