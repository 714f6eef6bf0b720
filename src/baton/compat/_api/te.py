"""`tvm.te`, as far as Relay programs use it: symbolic sizes."""

from baton.compat._api.tir import Var, const, floordiv, floormod, indexdiv, indexmod, max_value, min_value, round


def var(name: str = "tindex", dtype: str = "int32", span: object = None) -> Var:
    return Var(name, dtype)


def size_var(name: str = "size", dtype: str = "int32", span: object = None) -> Var:
    return Var(name, dtype)
