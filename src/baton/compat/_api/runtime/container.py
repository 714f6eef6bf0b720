"""`tvm.runtime.container`."""

from baton.runtime.values import ADT, tuple_object

ShapeTuple, String = tuple, str
