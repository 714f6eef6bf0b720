"""What a user's kernel calls: Python functions by their registered names, and C functions."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array, memory_dtype
from baton.base.errors import BatonError
from baton.compiler.codegen.llvm.text import register_type
from baton.ir.te.tensor import Call
from baton.runtime.ndarray import NDArray
from baton.runtime.registry import global_functions
from baton.te.buffers import Buffer, Pointer, Text
from baton.te.native import Outcall
from baton.te.statements import AttrStmt, Stmt, descend

RAISED = -2  # The status once a Python function has raised an exception.
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))


class Outcalls:
    """`units` and `imports` are what the kernel has to be linked with."""

    def __init__(self, outcalls: Sequence[Outcall], body: Stmt) -> None:
        self._errors: dict[int, BaseException] = {}
        packed = [each for each in outcalls if each.call.kind == "call_packed"]
        self._callbacks = {each.symbol: _CALLBACK(self._callback(each.call)) for each in packed}
        self.imports = {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in self._callbacks.items()}
        notes = (each for each in descend(body) if isinstance(each, AttrStmt) and each.attr_key == "pragma_import_llvm")
        self.units = [_checked_ir(text) for text in dict.fromkeys(str(note.value) for note in notes)]
        self.units += [_trampoline(each) for each in outcalls if each not in packed]

    def raised(self, context: int) -> BaseException:
        return self._errors.pop(context)

    def _callback(self, call: Call) -> Callable[[int, Any], int]:
        def run(context: int, words: Any) -> int:
            try:
                _call_python(call, words)
            except BaseException as error:
                self._errors.setdefault(context, error)
                return RAISED
            return 0

        return run


def _view(address: int, dtype: str, shape: Sequence[int] = (), strides: Sequence[int] = ()) -> Array:
    size = dtypes.itemsize(dtype)
    reach = 0 if 0 in shape else 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    raw = (ctypes.c_char * (reach * size)).from_address(address)
    return np.ndarray(shape, dtypes.to_numpy(dtype), memoryview(raw), strides=[stride * size for stride in strides])


def _call_python(call: Call, words: Any) -> None:
    if call.name not in global_functions:
        raise BatonError(f"the kernel calls {call.name!r}, and no function is registered under that name")
    count = sum(not isinstance(arg, Text) for arg in call.args)
    addresses, sizes, args = iter(words[:count]), count + 1, list[Any]()
    for arg in call.args[1:]:
        if isinstance(arg, Buffer):
            layout, sizes = words[sizes : sizes + 2 * arg.ndim], sizes + 2 * arg.ndim
            args.append(NDArray(_view(next(addresses), arg.dtype, layout[: arg.ndim], layout[arg.ndim :])))
        elif isinstance(arg, Pointer):
            args.append(ctypes.c_void_p(next(addresses)))
        else:
            args.append(arg.value if isinstance(arg, Text) else _view(next(addresses), arg.dtype).item())
    result = global_functions[call.name](*args)
    _view(words[count], call.dtype)[()] = result if isinstance(result, int) else 0


def _checked_ir(source: str) -> str:
    try:
        text = Path(source).read_text() if source.endswith(".ll") else source
        llvm.parse_assembly(text).verify()
    except (OSError, RuntimeError, UnicodeError) as error:
        raise BatonError(f"the pragma import_llvm takes LLVM IR or the path of a .ll file: {error}") from error
    return text


def _trampoline(outcall: Outcall) -> str:
    """LLVM IR that takes a kernel's words and makes a C call of them."""
    call, lines, args = outcall.call, [], []
    values = call.args[1:]
    if (
        any(isinstance(arg, Text) for arg in values)
        or not call.name.isascii()
        or not call.name.replace(".", "_").isidentifier()
    ):
        raise BatonError(f"{call} is not a call of a C function with numbers and addresses")
    for number in range(len(values) + 1):
        lines += [f"%word{number} = getelementptr i64, ptr %words, i64 {number}"]
        lines += [f"%address{number} = load ptr, ptr %word{number}"]
    for number, arg in enumerate(values):
        if isinstance(arg, Buffer | Pointer):
            args.append(("ptr", f"%address{number}"))
        else:
            args.append((type_ := register_type(memory_dtype(arg.dtype)), f"%value{number}"))
            lines.append(f"%value{number} = load {type_}, ptr %address{number}")
    result = register_type(memory_dtype(call.dtype)) if call.dtype in dtypes.ALL else "void"
    invoke = f'call {result} @"{call.name}"({", ".join(map(" ".join, args))})'
    lines += [invoke] if result == "void" else [f"%out = {invoke}", f"store {result} %out, ptr %address{len(values)}"]
    declaration = f'declare {result} @"{call.name}"({", ".join(type_ for type_, _ in args)})'
    return "\n".join(
        [declaration, f"define i32 @{outcall.symbol}(ptr %context, ptr %words) {{", *lines, "ret i32 0", "}"]
    )
