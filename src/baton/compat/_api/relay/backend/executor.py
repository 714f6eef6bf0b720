"""Where TVM keeps `Executor`."""

from baton.relay.backend import Executor
