"""What the kernels of one file share: small helper functions and types, of which only those in use are written."""

from collections.abc import Sequence

from baton.base import dtypes
from baton.base.dtypes import memory_dtype
from baton.compiler.codegen.c.blocks import INDENT
from baton.compiler.codegen.c.text import element_type, suffix, words

KERNEL = "BATON_KERNEL"
_PRELUDE = f"""\
#if INT_MAX < INT32_MAX || PTRDIFF_MAX < INT32_MAX
#error "This code needs an int and a pointer of 32 bits or more."
#endif

/* The arena holds tensors of one type after another, which a compiler must not take for separate objects. */
#ifdef __GNUC__
#define BATON_MAY_ALIAS __attribute__((may_alias))
#define {KERNEL} static __attribute__((noinline))
#else
#define BATON_MAY_ALIAS
#define {KERNEL} static
#endif"""


class Support:
    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}  # Each comes after those that it uses.
        self._library: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def function(self, name: str, returns: str, parameters: str, body: str | Sequence[str]) -> str:
        """Define a helper, whose `body` is one expression or indented lines. Gives its name."""
        lines = [f"{INDENT}return {body};"] if isinstance(body, str) else body
        self._definitions.setdefault(name, "\n".join([f"static inline {returns} {name}({parameters}) {{", *lines, "}"]))
        return name

    def define(self, name: str, text: str) -> str:
        """`text` defines the macro `name`, and is written if that is used."""
        self._definitions.setdefault(name, text)
        return name

    def pointee(self, dtype: str) -> str:
        """The type through which a kernel reaches memory."""
        if dtypes.itemsize(dtype) == 1:
            return element_type(dtype)
        name = f"mem_{suffix(memory_dtype(dtype))}"
        self._definitions.setdefault(name, f"typedef {element_type(dtype)} BATON_MAY_ALIAS {name};")
        return name

    def from_library(self, name: str) -> str:
        self._library.add(name)
        return name

    def prelude(self, code: str, *, infinities: bool = False) -> tuple[str, list[str]]:
        """What has to stand before `code`, and the functions of the mathematical library that are called.

        `infinities` says that other parts of the file have numbers that are not finite.
        """
        used, kept = set(words(code)), []
        for name, definition in reversed(self._definitions.items()):
            if name in used:
                kept.append(definition)
                used.update(words(definition))
        library = sorted(self._library & used)
        needs_math = bool(library or infinities or used & {"INFINITY", "NAN"})
        headers = ["limits.h", *["math.h"] * needs_math, "stdbool.h", "stddef.h", "stdint.h"]
        types = sorted(definition for definition in kept if definition.startswith("typedef"))
        parts = [
            "\n".join(f"#include <{header}>" for header in headers),
            _PRELUDE,
            "\n".join(types),
            *(definition for definition in reversed(kept) if definition not in types),
        ]
        return "\n\n".join(filter(None, parts)), library
