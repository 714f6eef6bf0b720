"""The `baton` command."""

import atexit
import gc
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from baton.base.errors import BatonError
from baton.base.garbage import collecting_rarely
from baton.cli.interrupts import stopping_cleanly


def main(args: Sequence[str] | None = None, name: str = "baton", defaults: Mapping[str, Any] | None = None) -> None:
    """`defaults` has, for a command, values in place of its options' own."""
    atexit.register(gc.freeze)  # A graph's nodes are not worth searching for cycles on the way out.
    with stopping_cleanly(), collecting_rarely():
        _run_command(args=args, prog_name=name, default_map=defaults)


def _run_command(**settings: Any) -> None:
    started = time.monotonic()  # A budget of time counts the imports too.
    from baton.cli import console  # Importing takes long enough to be interrupted.
    from baton.cli.commands import app

    note_once = cache(console.note)
    warnings.showwarning = lambda message, *_, **__: note_once(f"warning: {message}")
    try:
        app(obj=started, **settings)
    except BatonError as error:
        console.note(f"error: {error}")
        sys.exit(1)
    except OSError as error:  # Such as standard output going to a full disk.
        console.note(f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
        with suppress(OSError):
            sys.stdout.close()  # Or Python would try again as it exits, and complain.
        sys.exit(1)
    except MemoryError:
        console.note("error: there is not enough memory for this model")
        sys.exit(1)
