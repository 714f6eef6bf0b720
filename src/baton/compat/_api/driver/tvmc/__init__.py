"""`tvm.driver.tvmc`, which is `baton.tvmc` and a command."""

from baton.base.errors import UnsupportedError as TVMCImportError
