"""`tvm.script`, as far as Relay programs use it: typed numbers for shapes and attributes."""
