"""Older spellings in `tvm.relay.testing`."""

import sys

from baton.relay.testing import enabled_targets as ctx_list
from baton.relay.testing.gradients import random_input as _np_randn_from_type

config = sys.modules[__name__]
