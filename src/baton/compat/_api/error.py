"""`tvm.error`."""

from baton.errors import BatonError as InternalError
from baton.errors import BatonError as TVMError
from baton.errors import DiagnosticError, OpError
from baton.errors import OpError as OpAttributeInvalid
from baton.errors import OpError as OpAttributeRequired
from baton.errors import UnsupportedError as OpAttributeUnImplemented
from baton.errors import UnsupportedError as OpNotImplemented
