"""`tvm.topi`, as far as Relay programs use it."""

from baton.compat._api.topi import utils as util
