"""Older spellings in `tvm.relay.analysis`."""

from baton.ir import assert_structural_equal as assert_alpha_equal
from baton.ir import structural_equal as alpha_equal
from baton.ir import structural_hash


def graph_equal(lhs: object, rhs: object) -> bool:
    return alpha_equal(lhs, rhs, map_free_vars=True)
