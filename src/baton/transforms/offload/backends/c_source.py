"""The base class of back ends that answer with C source, which Baton compiles and links in."""

import ctypes
import json
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import safetensors.numpy

from baton.base import dims, dtypes, target
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import BatonError, FormatError, UnsupportedError
from baton.export.c import toolchain
from baton.runtime import native
from baton.runtime.backends import Backend, CSource, LoadContext, Runner, Subgraph
from baton.runtime.inputs import solve

_VERSION = 1
_ENTRY = "baton_subgraph"
_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 5)
_FLAGS = ("-O2", "-ffp-contract=off", f"-DBATON_ENTRY={_ENTRY}")


class CBackend(Backend):
    """Write `source` in place of `compile` and `load`. A saved model holds the object code, and needs no C compiler."""

    flags: Sequence[str] = ()  # More arguments for the C compiler, which is `$CC` or `cc`.

    def source(self, subgraph: Subgraph) -> CSource:
        raise UnsupportedError("it does not define source()")

    def compile(self, subgraph: Subgraph) -> bytes:
        if subgraph.target.arch != target.host().arch:
            raise UnsupportedError(f"C source is compiled for this machine, and the target is {subgraph.target.triple}")
        if any(dims.ANY in spec.shape for spec in subgraph.outputs):
            raise UnsupportedError("the shapes of the outputs of C code must follow from those of its inputs")
        if not isinstance(source := self.source(subgraph), CSource):
            raise BatonError(f"source() must give a baton.CSource, and gave {type(source).__name__}")
        description = {"version": _VERSION, "workspace_bytes": dims.to_json(source.workspace_bytes)}
        parts = {
            "description": json.dumps(description).encode(),
            "object": _object_code((*toolchain.object_compiler(), *_FLAGS, *self.flags), source.text),
            **{f"weight {number}": np.asarray(array).tobytes() for number, array in enumerate(source.weights)},
        }
        return safetensors.numpy.save({name: np.frombuffer(part, np.uint8) for name, part in parts.items()})

    def load(self, compiled: bytes, context: LoadContext) -> Runner:
        parts = safetensors.numpy.load(compiled)
        description = json.loads(parts.pop("description").tobytes())
        if description["version"] != _VERSION:
            raise FormatError(f"its code is stored in version {description['version']}, which needs a newer Baton")
        library = native.link([parts.pop("object").tobytes()], [_ENTRY])
        weights = [parts[f"weight {number}"].copy() for number in range(len(parts))]  # A copy is aligned.
        return _Linked(library, weights, dims.from_json(description["workspace_bytes"]), context)


class _Linked:
    def __init__(self, library: native.Library, weights: list[Array], workspace: Size, context: LoadContext) -> None:
        self._library, self._weights, self._workspace_bytes, self._context = library, weights, workspace, context
        self._entry, self._weight_table = _ENTRY_TYPE(library[_ENTRY]), _addresses(weights)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        symbols = solve(self._context.inputs, [array.shape for array in inputs])
        outputs = [
            np.empty([dims.evaluate(size, symbols) for size in spec.shape], dtypes.to_numpy(spec.dtype))
            for spec in self._context.outputs
        ]
        sizes = np.array([size for array in (*inputs, *outputs) for size in array.shape], np.int64)
        workspace = np.empty(dims.evaluate(self._workspace_bytes, symbols), np.uint8)
        tables = _addresses(inputs), _addresses(outputs), self._weight_table
        if status := self._entry(*tables, sizes.ctypes.data, workspace.ctypes.data):
            raise BatonError(f"its C code returned the status {status}")
        return outputs


def _addresses(arrays: Sequence[Array]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


@lru_cache(256)  # A model repeats its layers.
def _object_code(command: tuple[str, ...], text: str) -> bytes:
    code = toolchain.object_code(command, text, "subgraph")
    native.link([code], [_ENTRY])  # A missing symbol is the author's to hear of, and not the user's who loads it.
    return code
