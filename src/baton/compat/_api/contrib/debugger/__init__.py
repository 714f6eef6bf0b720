"""`tvm.contrib.debugger`."""

from baton.relay.backend import debug_executor

debug_runtime = debug_executor
