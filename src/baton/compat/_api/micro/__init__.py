"""`tvm.micro`."""

from baton.relay.backend.aot import export_model_library_format
