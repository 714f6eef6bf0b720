"""Passes that change layouts and precision, or apply the user's rules for an operator."""

from baton.passes.legalize import legalize
from baton.relay.transform.manager import FunctionPass, on_functions

__all__ = ["Legalize"]


def Legalize(legalize_map_attr_name: str = "FTVMLegalize") -> FunctionPass:
    """Replace each call by what its operator's `rule(attrs, inputs, types)` returns, unless that is None."""
    return on_functions("Legalize", 1, lambda function, _: legalize(function, legalize_map_attr_name))
