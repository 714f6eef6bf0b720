"""TVM's module paths, for programs that are not to be edited.

`install()` makes `import tvm` give Baton. So do `python -m baton.compat script.py` and `pytest -p baton.compat`.
"""

import sys
from pathlib import Path

from baton.base.errors import BatonError
from baton.compat._aliases import Finder

__all__ = ["install"]

pytest_plugins = ["baton.compat._plugin"]

_FOR_CHILDREN = str(Path(__file__).with_name("_children"))
_RECURSION_LIMIT = 10_000  # Users' visitors recurse, and count on the limit that importing TVM set.


def install() -> None:
    """From here on, `import tvm` and `import vta` are Baton. Calling it again does nothing."""
    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    if "tvm" in sys.modules:
        raise BatonError("another `tvm` is already imported; call baton.compat.install() before importing it")
    sys.meta_path.insert(0, Finder())
    if _FOR_CHILDREN not in sys.path:
        sys.path.insert(1, _FOR_CHILDREN)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
