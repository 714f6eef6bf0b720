"""The arguments and options that commands share. Those that `tvmc` had keep its spelling."""

import re
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from baton.base import limits
from baton.base.dims import ANY

Shapes = dict[str, tuple[Any, ...]]


class FillMode(StrEnum):
    random = "random"
    zeros = "zeros"
    ones = "ones"


class PrecisionName(StrEnum):
    float32 = "float32"
    fast = "fast"


class Device(StrEnum):
    cpu = "cpu"


def backend_name(text: str) -> str:
    """`module:Class` is imported and registered. Only the command line may name code to import; a file never does."""
    if ":" not in text:
        return text
    from importlib.metadata import EntryPoint

    from baton.runtime.backends import ENTRY_POINTS, find_backend, register_backend

    sys.path.append(str(Path.cwd()))
    try:
        backend = find_backend(EntryPoint(text, text, ENTRY_POINTS).load())
    except Exception as error:
        raise typer.BadParameter(f"cannot load {text}: {error}") from error
    register_backend(backend)
    return backend.name


Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An .onnx, .pt2, .tflite, .relay or .json model, or a .baton file.")
]
SourceModel = Annotated[Path, typer.Argument(metavar="MODEL", help="A model that is not compiled yet.")]
Data = Annotated[
    Path, typer.Option("--data", help="A folder of .npz or .npy files, or one such file of stacked samples.")
]
Params = Annotated[
    Path | None, typer.Option("--params", help="Weights that the model takes as inputs: .params, .safetensors or .npz.")
]
Signature = Annotated[
    str | None, typer.Option(metavar="NAME", help='Of a TFLite model: the one to take in place of "serving_default".')
]
State = Annotated[
    list[str] | None,
    typer.Option(
        metavar="IN=OUT", help='An input that an output feeds on the next run; or "auto", for the usual names.'
    ),
]
Inputs = Annotated[Path | None, typer.Option("--inputs", "-i", help="An .npz file with an array for each input.")]
InputShapes = Annotated[
    str | None, typer.Option("--input-shapes", metavar="SHAPES", help='Such as "x:[1,3,224,224] mask:[1,128]".')
]
Fill = Annotated[FillMode | None, typer.Option("--fill-mode", help="Make up the inputs that are not given.")]
Threads = Annotated[int | None, typer.Option(min=1, max=limits.THREADS, help="By default, every available core.")]
Exact = Annotated[bool, typer.Option("--exact", help="Round as the plain sum does: rule out Winograd's algorithms.")]
Precision = Annotated[PrecisionName, typer.Option(help="fast: let products round their operands to 16 bits.")]
Target = Annotated[
    str, typer.Option("--target", help='"llvm" for this machine, with -mcpu= or -mtriple= for another; or "c".')
]
Prefix = Annotated[
    str | None, typer.Option("--prefix", help='What the names in the C start with; by default, "model".')
]
WithMain = Annotated[bool, typer.Option("--with-main", help="Add a main.c that runs the C on standard input.")]
Repeat = Annotated[int | None, typer.Option(min=1, help="How many runs to time; by default, a second's worth.")]
Backends = Annotated[
    list[str] | None,
    typer.Option(
        "--backend",
        metavar="NAME",
        parser=backend_name,
        help="A back end's name, or module:Class. Repeat it, in order of priority.",
    ),
]
Withhold = Annotated[list[str] | None, typer.Option(metavar="NAME", help="An operator or layer to keep on the host.")]
CalibrationFile = Annotated[Path | None, typer.Option("--calibration", help="What `baton calibrate` wrote.")]
TuningRecords = Annotated[Path | None, typer.Option("--tuning-records", help="What `baton tune` wrote.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers do the work.")]
Mtriple = Annotated[str | None, typer.Option("--target-llvm-mtriple", hidden=True)]
Mcpu = Annotated[str | None, typer.Option("--target-llvm-mcpu", "--target-c-mcpu", hidden=True)]
Mattr = Annotated[str | None, typer.Option("--target-llvm-mattr", hidden=True)]
Verbose = Annotated[int, typer.Option("--verbose", "-v", count=True, hidden=True)]  # For `tvmc`'s scripts; no effect.
Report = Annotated[Path | None, typer.Option("--report", help="The HTML page to write.")]

_SHAPE = re.compile(r"[\s,;]*(?P<name>.+?)\s*:\s*[\[(](?P<sizes>\s*(?:(?:\d+|-1)\s*(?:,\s*|(?=[\])])))*)[\])][\s,;]*")


def parse_shapes(text: str | None, may_be_open: bool = False) -> Shapes:
    """A size of -1 is left open, for a command that can do without it."""
    shapes: Shapes = {}
    position = 0
    while text and position < len(text):
        found = _SHAPE.match(text, position)
        if not found or ":[" in found["name"] or found["name"] in shapes:
            problem = f"cannot read {text[position:]!r}; write each input once, as name:[1,3,224,224]"
            raise typer.BadParameter(problem, param_hint="--input-shapes")
        if "-" in found["sizes"] and not may_be_open:
            problem = "-1 leaves a size open, and this command needs them all"
            raise typer.BadParameter(problem, param_hint="--input-shapes")
        sizes = map(int, re.findall(r"-?\d+", found["sizes"]))
        shapes[found["name"]] = tuple(ANY if size < 0 else size for size in sizes)
        position = found.end()
    return shapes


def with_flags(target: str, **flags: str | None) -> str:
    return " ".join([target, *(shlex.quote(f"-{name}={value}") for name, value in flags.items() if value)])


def parse_state(texts: list[str] | None) -> dict[str, str] | str | None:
    if not texts or texts == ["auto"]:
        return "auto" if texts else None
    pairs = [text.partition("=") for text in texts]
    if not all(map(all, pairs)) or len({name for name, _, _ in pairs}) < len(pairs):
        raise typer.BadParameter('give "auto" alone, or each input once, as INPUT=OUTPUT', param_hint="--state")
    return {name: output for name, _, output in pairs}
