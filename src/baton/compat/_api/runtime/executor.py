"""`tvm.runtime.executor`."""

from baton.relay.backend.aot import AotModule
