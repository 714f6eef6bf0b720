"""Where TVM keeps `Runtime`."""

from baton.relay.backend import Runtime
