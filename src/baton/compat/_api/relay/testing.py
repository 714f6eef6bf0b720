"""Older spellings in `tvm.relay.testing`."""

import sys

from baton.relay.testing import enabled_targets as ctx_list

config = sys.modules[__name__]
