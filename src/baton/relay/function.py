"""Functions."""

from typing import Any

from baton.ir import Function
from baton.relay.expr import with_fields

__all__ = ["Function", "FunctionWithFields"]


def FunctionWithFields(function: Function, *args: Any, **changes: Any) -> Function:
    return with_fields(function, "params body ret_type ty_params attrs virtual_device span", args, changes)
