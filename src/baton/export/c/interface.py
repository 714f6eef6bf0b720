"""What a model's C shows to the firmware: its header, and a `main.c` to try it with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent

import numpy as np

from baton.base import dims, dtypes, files
from baton.base.errors import BatonError
from baton.compiler.codegen.c import blocks
from baton.compiler.codegen.c.text import element_type
from baton.export.c import names
from baton.ir.scales import TensorScale
from baton.runtime.artifact import TensorSpec
from baton.runtime.coding import Coding

MISALIGNED = 1  # The statuses of faults follow this one.
HEADER_FILE = "model.h"
INCLUDE = f'#include "{HEADER_FILE}"'
# The first lines, by which `spare_users_file` knows Baton's own files.
HEADER_COMMENT = "/* A model that Baton compiled. Tensors are dense and row-major. */"
MAIN_COMMENT = (
    "/* Runs the model once: the inputs' bytes come from standard input, and the outputs' go to standard output. */"
)


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    c_name: str  # That of its parameter.
    role: str  # Such as `input_0`, for the names of its macros, which outlast a change of the model.
    scale: TensorScale | None = None  # If it is quantized.
    strings: tuple[str, ...] = ()  # What each value stands for, if the model has strings here.
    columns: tuple[str | int, ...] = ()  # The key of each, if the model has a map for each row.

    @property
    def c_type(self) -> str:
        return element_type(self.dtype)

    @property
    def caption(self) -> str:
        return f"{names.comment(repr(self.name))}: {self.dtype}{dims.format_shape(self.shape)}"

    @property
    def legend(self) -> str:
        """How its comment ends."""
        words, lead = (self.strings, "values stand for") if self.strings else (self.columns, "columns are")
        listed = "".join(f"\n     {number}: {names.comment(repr(word))}" for number, word in enumerate(words))
        return f", whose {lead}{listed}" if words else ""

    @property
    def count(self) -> int:
        return dims.evaluate(dims.product(self.shape), {})

    @property
    def bytes(self) -> int:
        return self.count * dtypes.itemsize(self.dtype)


def ports(
    specs: tuple[TensorSpec, ...],
    side: str,
    scales: Mapping[str, TensorScale] | None = None,
    coding: Coding | None = None,
) -> tuple[Port, ...]:
    words = names.identifiers(spec.name for spec in specs)
    return tuple(
        Port(
            spec.name,
            tuple(dims.evaluate(size, {}) for size in spec.shape),
            spec.dtype,
            f"{side}_{word}",
            f"{side}put_{i}",
            (scales or {}).get(spec.name),
            tuple(coding.vocabulary) if coding and spec.name in (*coding.inputs, *coding.outputs) else (),
            tuple(coding.maps.get(spec.name, ())) if coding else (),
        )
        for i, (spec, word) in enumerate(zip(specs, words, strict=True))
    )


def spare_users_file(path: Path, text: str) -> None:
    """For a name that the user did not choose: `text` may replace only a file that starts with the same comment."""
    if path.is_file():
        with files.reading(path) as file:
            start = file.read(200)
        if start and text.partition("\n")[0].encode() not in start:
            raise BatonError(f"writing {path} would destroy a file that Baton did not write; move that first")


@dataclass(frozen=True)
class Interface:
    prefix: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    arena_bytes: int
    arena_alignment: int
    weight_bytes: int
    state: tuple[Port, ...] = field(default=(), kw_only=True)  # The members of its struct.

    def macro(self, *parts: str) -> str:
        return "_".join([self.prefix, *parts]).upper()

    @property
    def tensor_parameters(self) -> list[str]:
        inputs = (f"const {port.c_type} *{port.c_name}" for port in self.inputs)
        state = [f"{self.prefix}_state *state"] if self.state else []
        return [*inputs, *(f"{port.c_type} *{port.c_name}" for port in self.outputs), *state]

    @property
    def state_declarations(self) -> str:
        members = "".join(
            f"    {port.c_type} {port.c_name}[{port.count or 1}]; /* {port.caption} */\n" for port in self.state
        )
        text = f"""\
/* What the model keeps from one run to the next. A run that fails leaves it as it was. */
typedef struct {{
{members}}} {self.prefix}_state;

/* Give the state its initial value, as it needs before the first run. */
void {self.prefix}_reset({self.prefix}_state *state);

"""
        return text if self.state else ""

    def run_signature(self, end: str) -> str:
        return blocks.signature(f"int32_t {self.prefix}_run", [*self.tensor_parameters, "void *arena"], end)

    def tensor_macros(self, port: Port) -> str:
        caption, values = port.caption, dict[str, object](count=port.count, bytes=port.bytes)
        if port.scale:
            caption += ", whose value q stands for SCALE * (q - ZERO_POINT)"
            values |= {"scale": f"{np.float32(port.scale.scale)!s}f", "zero_point": f"({port.scale.zero_point})"}
        macros = (f"#define {self.macro(port.role, name)} {value}\n" for name, value in values.items())
        return f"/* {caption}{port.legend} */\n{''.join(macros)}"

    def framed(self, declarations: str) -> str:
        """As a header, for C and C++."""
        guard = f"BATON_MODEL_{self.prefix}_H"
        return f"""\
{HEADER_COMMENT}
#ifndef {guard}
#define {guard}

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}

#ifdef __cplusplus
}}
#endif

#endif
"""

    @property
    def header(self) -> str:
        macro, prefix = self.macro, self.prefix
        return self.framed(f"""\
{self.state_declarations}{"".join(map(self.tensor_macros, (*self.inputs, *self.outputs)))}
#define {macro("weight_bytes")} {self.weight_bytes}
#define {macro("arena_bytes")} {self.arena_bytes}
#define {macro("arena_alignment")} {self.arena_alignment}

/* Memory of the arena's size and alignment. */
typedef union {{
    uint8_t bytes[{macro("arena_bytes") if self.arena_bytes else 1}];
    uint{8 * self.arena_alignment}_t aligned;
}} {prefix}_arena;

#define {macro("status_ok")} 0
#define {macro("status_misaligned")} {MISALIGNED}

/* Compute the outputs. None of them may overlap another, an input or the arena. The arena holds nothing between calls,
 * and calls with different arenas may run at once. Gives {macro("status_ok")}, or else leaves the outputs undefined. */
{self.run_signature(";")}

/* What a status means. */
const char *{prefix}_status_text(int32_t status);

/* After a run that failed, the number that the text of its status calls <value>. */
int64_t {prefix}_fault_value(const void *arena);""")

    @property
    def main(self) -> str:
        macro, prefix, every = self.macro, self.prefix, (*self.inputs, *self.outputs)
        arrays = "".join(
            f"static {port.c_type} {port.role}[{macro(port.role, 'count') if port.count else 1}];\n" for port in every
        )
        reads = "".join(
            f"    if (fread({port.role}, 1, {macro(port.role, 'bytes')}, stdin) != {port.bytes})\n"
            f'        return stop("standard input ends within the {port.bytes} bytes of {port.role}");\n'
            for port in self.inputs
            if port.bytes
        )
        total = sum(port.bytes for port in self.inputs)
        if total and not self.state:  # More is a sign of a wrong shape or element type.
            reads += (
                "    if (getchar() != EOF)\n"
                f'        return stop("standard input goes on after the {total} bytes of the inputs");\n'
            )
        writes = "".join(f"    fwrite({port.role}, 1, {macro(port.role, 'bytes')}, stdout);\n" for port in self.outputs)
        arguments = [*(port.role for port in every), *["&state"] * bool(self.state), "&memory"]
        run = f"""\
{reads}    const int32_t status = {prefix}_run({", ".join(arguments)});
    if (status != {macro("status_ok")})
        return stop({prefix}_status_text(status));
{writes}"""
        if self.state:
            arrays += f"static {prefix}_state state;\n"
            goes_on = "fflush(stdout) == 0 && ungetc(getchar(), stdin) != EOF" if total else "0"
            run = f"""\
    {prefix}_reset(&state);
    do {{ /* This model keeps state, so it runs again for as long as there are inputs. */
{indent(run, blocks.INDENT)}    }} while ({goes_on});
"""
        return f"""\
{MAIN_COMMENT}
#include <stdio.h>
#include <string.h>

{INCLUDE}

{arrays}static {prefix}_arena memory;

static int stop(const char *text) {{
    const char *const value = strstr(text, "<value>");
    if (value)
        fprintf(stderr, "error: %.*s%lld%s\\n", (int)(value - text), text, (long long){prefix}_fault_value(&memory),
                value + strlen("<value>"));
    else
        fprintf(stderr, "error: %s\\n", text);
    return 1;
}}

int main(void) {{
{run}    return fflush(stdout) || ferror(stdout) ? stop("cannot write to standard output") : 0;
}}
"""
