"""`tvm.driver`."""

from baton import tvmc
from baton.compat._api.driver.build_module import build, lower
