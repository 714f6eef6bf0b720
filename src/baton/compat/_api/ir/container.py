"""`tvm.ir.container`. Baton's nodes hold Python's own containers."""

from collections.abc import Mapping as Map

Array: type = tuple
