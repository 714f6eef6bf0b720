"""`tvm.contrib.ndk`, which scripts that can also build for Android import."""

import os
from collections.abc import Sequence

from baton.base.errors import UnsupportedError
from baton.base.files import PathLike
from baton.compat._api.contrib import cc


def create_shared(output: PathLike, objects: str | Sequence[PathLike], options: Sequence[str] | None = None) -> None:
    if "TVM_NDK_CC" not in os.environ:
        raise UnsupportedError("set TVM_NDK_CC to the C compiler of Android's NDK")
    cc.create_shared(output, objects, options or ["-lm"], os.environ["TVM_NDK_CC"])
