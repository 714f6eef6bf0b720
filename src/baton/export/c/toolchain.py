"""The system's C compiler."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from baton.base import system, target
from baton.base.errors import BatonError, UnsupportedError
from baton.base.files import PathLike

_LONGEST_COMPLAINT = 4000


def split(text: str, what: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise BatonError(f"{what}, {text!r}, cannot be read: {error}") from None


def user_flags() -> list[str]:
    return split(os.environ.get("CFLAGS", ""), "CFLAGS")


def compiler() -> list[str]:
    """The command, with any arguments that `CC` gives it."""
    chosen = split(os.environ.get("CC", ""), "CC")
    for name, *arguments in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            return [path, *arguments]
    missing = f"CC names {chosen[0]!r}, which is not there" if chosen else "none of cc, gcc and clang is on the PATH"
    raise BatonError(f"it needs a C compiler, and {missing}; install one, or set CC")


def object_compiler() -> list[str]:
    """The same, for `object_code`."""
    if system.of(target.host().triple) == "Windows":
        raise UnsupportedError("on Windows, Baton can write C but cannot load what a C compiler makes of it")
    return compiler()


def run(command: Sequence[str], sources: Sequence[PathLike], output: Path) -> None:
    """Make `output` from `sources`, or raise with the compiler's complaints."""
    try:
        done = subprocess.run([*command, *sources, "-o", output], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise BatonError(f"cannot run {command[0]}: {error.strerror or error}") from error
    if done.returncode or not output.exists():
        complaints = done.stderr.decode(errors="replace").replace(f"{output.parent}/", "").strip()
        failure = "rejects the C source" if "-c" in command else "cannot compile and link the code"
        raise BatonError(f"{command[0]} {failure}:\n{complaints[:_LONGEST_COMPLAINT]}")


def object_code(command: Sequence[str], text: str, stem: str) -> bytes:
    """An object file that this process can link. Complaints call the text `stem`.c."""
    with tempfile.TemporaryDirectory(prefix="baton-") as folder:
        source, output = Path(folder, f"{stem}.c"), Path(folder, f"{stem}.o")
        source.write_text(text, "utf-8")
        run([*command, "-c", "-fPIC", "-fno-common"], [source], output)
        return output.read_bytes()
