"""`baton compile --target c`."""

from pathlib import Path

from baton.cli import console, opening
from baton.cli.options import Shapes
from baton.errors import BatonError
from baton.report.terminal import count


def write_c(
    model: Path,
    folder: Path,
    shapes: Shapes,
    params: Path | None,
    calibration: Path | None,
    prefix: str,
    with_main: bool,
) -> None:
    from baton.embedded import generate
    from baton.formats import load

    if folder.exists() and not folder.is_dir():
        raise BatonError(f"cannot write {folder}: C goes in a folder, and this is a file")
    for name in ["model.c", "model.h", "model.json", *["main.c"] * with_main] if folder.is_dir() else ():
        opening.check_output(folder / name, model, params, calibration)
    module, ranges = load(model, shapes, params=params), opening.read_calibration(calibration)
    with console.progress_bar() as progress:
        code = generate(module, prefix, calibration=ranges, progress=progress)
    code.write(folder, with_main)
    console.note(
        f"Wrote {folder}: {count(len(code.steps), 'step')}, "
        f"{code.weight_bytes:,} bytes of weights and an arena of {code.arena_bytes:,}."
    )
