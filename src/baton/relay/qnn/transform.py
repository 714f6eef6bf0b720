"""Passes over qnn operators. Compiling needs neither: they are for looking at the result, or handing it on."""

from baton.relay.passes.legalize import legalize
from baton.relay.passes.lower_qnn import lower_qnn
from baton.relay.transform.manager import FunctionPass, on_functions

__all__ = ["CanonicalizeOps", "Legalize"]


def CanonicalizeOps() -> FunctionPass:
    """Replace each qnn operator by ordinary ones, or by what the rule from `register_qnn_canonicalize` gives."""
    return on_functions("QnnCanonicalize", 1, lambda function, _: lower_qnn(legalize(function, "FTVMQnnCanonicalize")))


def Legalize() -> FunctionPass:
    """Apply the rules from `register_qnn_legalize`. Baton has none of its own: its kernels take any mix of types."""
    return on_functions("QnnLegalize", 1, lambda function, _: legalize(function, "FTVMQnnLegalize"))
