"""`tvm.error`."""

from baton.base.errors import BatonError as InternalError
from baton.base.errors import BatonError as TVMError
from baton.base.errors import DiagnosticError, OpError
from baton.base.errors import OpError as OpAttributeInvalid
from baton.base.errors import OpError as OpAttributeRequired
from baton.base.errors import UnsupportedError as OpAttributeUnImplemented
from baton.base.errors import UnsupportedError as OpNotImplemented
