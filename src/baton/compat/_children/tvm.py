"""Installs the alias in a child process that starts afresh, and has only its parent's `sys.path` to go by."""

import sys
from importlib import import_module

from baton.compat import install

del sys.modules["tvm"]
install()
import_module("tvm")  # What the import that is under way will give.
