"""`tvm.contrib`."""

from baton.compat._api.contrib import graph_executor as graph_runtime
from baton.compat._api.contrib import utils as util
