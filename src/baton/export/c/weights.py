"""A model's constants as `const` arrays, which a linker leaves in flash."""

import numpy as np

from baton.base import dims, dtypes
from baton.base.dtypes import Array, memory_dtype
from baton.compiler.codegen.c.blocks import INDENT
from baton.compiler.codegen.c.text import element_type, float_text, integer_text

_PER_LINE = {1: 20, 2: 16, 4: 8, 8: 4}  # By the size of an element.


class Weights:
    """Constants that hold the same values share one array."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, bytes], str] = {}
        self.definitions: list[str] = []
        self.bytes = 0
        self.has_infinities = False  # Or NaNs.

    def name(self, array: Array) -> str:
        key = dtype, content = array.dtype.name, array.tobytes()
        if key not in self._names:
            self._names[key] = name = f"weights{len(self._names)}"
            values = np.frombuffer(content, memory_dtype(dtype))
            self.definitions.append(
                f"/* {dtype}{dims.format_shape(array.shape)} */\n"
                f"static const {element_type(dtype)} {name}[{max(values.size, 1)}] = {{\n{_rows(values)}\n}};"
            )
            self.bytes += len(content)
            self.has_infinities |= not np.isfinite(values).all()
        return self._names[key]


def _rows(values: Array) -> str:
    dtype, count = values.dtype.name, _PER_LINE[values.itemsize]
    if dtype in dtypes.FLOATS:
        texts = [float_text(digits, dtype) for digits in values.astype(str).tolist()]
    elif values.itemsize < 4:
        texts = list(map(str, values.tolist()))
    else:
        texts = [integer_text(number, dtype) for number in values.tolist()]
    return ",\n".join(INDENT + ", ".join(texts[i : i + count] or ["0"]) for i in range(0, len(texts) or 1, count))
