"""TVM's module paths, for programs that are not to be edited.

`install()` makes `import tvm` give Baton. So do `python -m baton.compat script.py` and `pytest -p baton.compat`.
"""

import os
import sys
from pathlib import Path

from baton.base.errors import BatonError
from baton.compat._aliases import Finder

__all__ = ["install"]

pytest_plugins = ["baton.compat._plugin"]

ALIAS_FOLDER = str(Path(__file__).with_name("_children"))  # A Python with this on its path has the alias.
_RECURSION_LIMIT = 10_000  # Users' visitors recurse, and count on the limit that importing TVM set.


def install() -> None:
    """From here on, `import tvm` and `import vta` are Baton. Calling it again does nothing."""
    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    if "tvm" in sys.modules:
        raise BatonError("another `tvm` is already imported; call baton.compat.install() before importing it")
    sys.meta_path.insert(0, Finder())
    if ALIAS_FOLDER not in sys.path:  # `multiprocessing` hands this on,
        sys.path.insert(1, ALIAS_FOLDER)
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))  # and `subprocess` this.
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([ALIAS_FOLDER, *inherited]))
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
