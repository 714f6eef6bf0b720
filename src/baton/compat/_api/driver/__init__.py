"""`tvm.driver`."""

from baton.compat._api.driver.build_module import build, lower
