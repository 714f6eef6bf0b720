"""What `relay.build` returns."""

from baton.relay.backend.aot import AOTExecutorFactoryModule
from baton.relay.backend.graph_executor import GraphExecutorFactoryModule
