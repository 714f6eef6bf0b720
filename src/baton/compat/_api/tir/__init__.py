"""`tvm.tir`."""

import sys

from baton.base.dims import Unknown as Any
from baton.compat._api.tir.data_layout import BijectiveLayout, Layout, bijective_layout, layout
from baton.te import ir_builder
from baton.te.tir import *  # noqa: F403
from baton.te.tir import Allocate, Var


class StringImm(str):
    @property
    def value(self) -> str:
        return str(self)


SizeVar, ProducerRealize = Var, Allocate
# TVM spreads these names over several modules.
buffer = expr = op = stmt = stmt_functor = sys.modules[__name__]
