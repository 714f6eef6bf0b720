"""`tvm.te`."""

from baton import te as operation
