"""`tvm.autotvm`: the older names. The rest is `baton.autotvm`."""

import sys
from types import SimpleNamespace

GLOBAL_SCOPE = SimpleNamespace(silent=False, in_tuning=False)  # Programs set it to quieten TVM's fallback.

env = sys.modules[__name__]
