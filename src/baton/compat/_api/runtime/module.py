"""`tvm.runtime.module`."""

from baton.relay.backend.library import BenchmarkResult, Module, load_module
