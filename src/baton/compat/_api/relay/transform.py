"""Older spellings in `tvm.relay.transform`."""

from baton.relay import build_config
from baton.relay.testing.helpers import run_opt_pass as OptimizeOnExpr
