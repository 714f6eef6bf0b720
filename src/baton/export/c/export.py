"""The public way to a model's C."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baton.base import target as targets
from baton.base.errors import BatonError
from baton.base.files import PathLike
from baton.export.c.model import generate
from baton.export.compiling import opened
from baton.frontends.parameters import Params
from baton.frontends.state import Pairs
from baton.ir import IRModule

if TYPE_CHECKING:
    from onnx import ModelProto


def export_c(
    module: IRModule | PathLike | ModelProto,
    folder: PathLike,
    *,
    target: str = "c",
    prefix: str = "model",
    with_main: bool = False,
    shapes: Mapping[str, Sequence[int]] | None = None,
    params: Params | None = None,
    signature: str | None = None,
    state: Pairs | None = None,
    calibration: Any = None,
) -> dict[str, Any]:
    """Write a model as `model.c`, `model.h` and `model.json` in `folder`, and give what `model.json` holds.

    Every external name starts with `prefix`. `with_main` adds a `main.c` that reads the inputs' bytes from standard
    input and writes the outputs' to standard output. The `target` may name a core, as "c -mcpu=cortex-m4" does.
    The other arguments are those of `baton.compile`.
    """
    if not (machine := targets.parse(target)).scalar:
        raise BatonError(f"export_c takes the target 'c', with or without -mcpu=, and not {target!r}")
    module, fixed = opened(module, shapes, params, calibration, signature, state)
    code = generate(module, prefix, fixed, calibration, machine=machine)
    code.write(Path(folder), with_main)
    return code.description
