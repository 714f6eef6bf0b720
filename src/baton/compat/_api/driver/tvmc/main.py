"""The `baton` command, with the defaults that scripts for `tvmc` count on."""

from collections.abc import Sequence

from baton import cli

_DEFAULTS = {"compile": {"output": "module.tar"}, "run": {"fill_mode": "random", "numbered_outputs": True}}


def main(argv: Sequence[str] | None = None) -> None:
    cli.main(argv, "tvmc", _DEFAULTS)


def _main(argv: Sequence[str]) -> int | str | None:
    """Give the exit status, for a script that goes on."""
    try:
        main(argv)
    except SystemExit as stop:
        return stop.code
    return 0
