"""What a command may do with the names on its command line. Each check comes before the work, not after it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from baton.base import files
from baton.base.errors import BatonError, FormatError
from baton.runtime import artifact

_NATIVE = (".baton", ".so", ".tar")  # TVM's scripts give the last two to what they compile.
# People open files with these names as data, whoever sent them.
_DATA = (
    *(".onnx", ".ort", ".pb", ".tflite", ".lite", ".pt2", ".pt", ".pth", ".pte", ".relay", ".json"),
    *(".keras", ".h5", ".mlmodel", ".pdmodel", ".gguf", ".safetensors", ".params", ".npz", ".npy"),
)


def is_compiled(model: Path) -> bool:
    """Whether `model` holds native code. If it does, its name must say so."""
    if (compiled := artifact.is_artifact(model)) and not names_native_code(model):
        raise FormatError(
            f"{model} is a compiled model, whose native code is opened only under a name that ends in .baton, "
            ".so or .tar; if you trust the file, rename it"
        )
    return compiled


def names_native_code(path: Path) -> bool:
    return path.name.lower().endswith(_NATIVE)


def check_native_output(output: Path) -> None:
    for path in (output, files.resolved(output)):
        if path.name.lower().endswith(_DATA):
            raise BatonError(
                f"cannot write {output}: native code does not go under a name such as {path.name}, "
                "which promises data; end it in .baton"
            )


@contextmanager
def reserving(*outputs: Path | None, read_elsewhere: Iterable[Path | None] = ()) -> Iterator[None]:
    """Check that each of the `outputs` can be written, and that none is another, by whatever name or link.

    Nor may one be an input: a file that is read in this context, such as a model's external data, or one of those that
    are `read_elsewhere`.
    """
    written = list(filter(None, outputs))
    for position, output in enumerate(written):
        _check_writable(output)
        if names_native_code(output):  # It may be a link to another name.
            check_native_output(output)
        for other in written[:position]:
            if same_file(output, other):
                raise BatonError(f"the outputs {other} and {output} are the same file; give each a name of its own")
    with files.reserved(written):
        for source in filter(None, read_elsewhere):
            files.refuse_reserved(source)
        yield


def same_file(first: Path, second: Path) -> bool:
    """Neither need exist yet. A device or a pipe, such as /dev/null, loses nothing by being written twice."""
    if first.exists() and second.exists():
        return first.samefile(second) and (first.is_file() or first.is_dir())
    return files.resolved(first) == files.resolved(second)


def _check_writable(output: Path) -> None:
    if output.is_dir():
        raise BatonError(f"cannot write {output}: it is a folder")
    if output.exists():
        return
    if not (folder := files.resolved(output).parent).is_dir():
        raise BatonError(f"cannot write {output}: there is no such folder")
    if not os.access(folder, os.W_OK):
        raise BatonError(f"cannot write {output}: its folder is read-only")
