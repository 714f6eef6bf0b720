"""`tvm.driver.build_module`."""

from baton.relay.backend.te_build import build
from baton.te.lowering import lower

schedule_to_module = lower
