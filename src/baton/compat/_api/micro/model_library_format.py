"""`tvm.micro.model_library_format`."""

from baton.base.errors import UnsupportedError as UnsupportedInModelLibraryFormatError
from baton.relay.backend.aot import export_model_library_format
