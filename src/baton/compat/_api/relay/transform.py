"""An older spelling in `tvm.relay.transform`."""

from baton.relay.testing.helpers import run_opt_pass as OptimizeOnExpr
