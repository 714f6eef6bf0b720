"""`tvm.te`."""

from baton import te as operation
from baton.te.tir import Var
