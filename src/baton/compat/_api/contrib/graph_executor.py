"""`tvm.contrib.graph_executor`."""

from baton.relay.backend.graph_executor import GraphModule, create
