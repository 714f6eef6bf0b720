"""`python -m baton.compat script.py [ARGUMENT...]`, or `-m module` in place of the script.

`--path` prints the folder to put on PYTHONPATH, for shell scripts that start Python themselves.
"""

import runpy
import sys
from pathlib import Path

from baton.compat import ALIAS_FOLDER, install


def main() -> None:
    if sys.argv[1:] == ["--path"]:
        print(ALIAS_FOLDER)
        return
    as_module = sys.argv[1:2] == ["-m"]
    sys.argv = sys.argv[1 + as_module :]
    if not sys.argv or sys.argv[0].startswith("-"):
        print("usage: python -m baton.compat (SCRIPT | -m MODULE) [ARGUMENT...] | --path", file=sys.stderr)
        sys.exit(2)
    install()
    if as_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if not Path(sys.argv[0]).exists():
        sys.exit(f"error: there is no script {sys.argv[0]}")
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)  # As Python does for a script.
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
