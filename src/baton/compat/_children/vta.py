"""As `tvm` beside it, for a child process whose first import is `vta`."""

import sys
from importlib import import_module

import_module("tvm")
del sys.modules["vta"]
import_module("vta")
