"""`tvm.driver.build_module`."""

from baton.te.building import build
from baton.te.lowering import lower

schedule_to_module = lower
