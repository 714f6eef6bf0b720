"""`tvm.runtime.module`."""

from baton.base.target import available_cores as num_threads
from baton.relay.backend.library import load_module
from baton.te.module import Module
from baton.te.timing import BenchmarkResult
