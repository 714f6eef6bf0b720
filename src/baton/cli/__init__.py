"""The `baton` command."""

import sys
import warnings

from baton.cli import console
from baton.cli.commands import app
from baton.errors import BatonError


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: console.note(f"warning: {message}")
    try:
        app(prog_name="baton")
    except BatonError as error:
        console.note(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        console.note("error: there is not enough memory for this model")
        sys.exit(1)
