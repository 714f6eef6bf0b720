"""A model's C behind the entry points that firmware for microTVM calls, and the archive that holds it."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from typing import Any

from baton.base import archives, files
from baton.base.errors import BatonError
from baton.export.c import names
from baton.export.c.interface import Port
from baton.export.c.model import CModel
from baton.frontends import parameters

_FORMAT_VERSION = 7
_CPU = 1  # DLPack's number for the device.
_PACKED_PARAMETERS = (
    "void *args, void *type_codes, int num_args, void *out_value, void *out_type_code, void *resource_handle"
)


def mangled(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_]+", name):
        raise BatonError(f"the module name {name!r} cannot be part of a C name: use letters, digits and _")
    return f"tvmgen_{name}"


@dataclass(frozen=True)
class Library:
    name: str
    code: CModel
    output_names: Sequence[str]
    listed_names: Sequence[str]  # Of the outputs, in the metadata.
    has_structs: bool  # The interface "c". The other is "packed".
    is_unpacked: bool
    alignment: int  # Of the workspace, at least.
    target: str
    program: str  # In Relay's text.

    @cached_property
    def members(self) -> tuple[list[str], list[str]]:
        """Of the two structs."""
        every = names.members([*(port.name for port in self.code.inputs), *self.output_names])
        return every[: len(self.code.inputs)], every[len(self.code.inputs) :]

    @property
    def _run_signature(self) -> str:
        prefix = mangled(self.name)
        structs = f"struct {prefix}_inputs *inputs, struct {prefix}_outputs *outputs"
        return f"int32_t {prefix}_run({structs if self.has_structs else _PACKED_PARAMETERS})"

    @property
    def header(self) -> str:
        prefix, code = mangled(self.name), self.code
        tensors = zip(chain(*self.members), (*code.inputs, *code.outputs), strict=True)
        sizes = {member.upper(): port.bytes for member, port in tensors} | {"WORKSPACE": code.arena_bytes}
        parts = ["\n".join(f"#define {prefix.upper()}_{name}_SIZE {size}" for name, size in sizes.items())]
        if self.has_structs:
            for side, members in zip(("inputs", "outputs"), self.members, strict=True):
                fields = "".join(f"    void *{member};\n" for member in members or ["none"])  # C has no empty structs.
                parts.append(f"struct {prefix}_{side} {{\n{fields}}};")
        else:
            parts.append("/* `args` is an array of TVMValue, with a DLTensor for each input and then each output. */")
        parts.append(
            f"/* Gives 0 on success. The workspace is static, so one call runs at a time. */\n{self._run_signature};"
        )
        if code.state:
            parts.append(f"/* Put the state back to what it was before the first run. */\nvoid {prefix}_reset(void);")
        return replace(code, prefix=prefix).framed("\n\n".join(parts))

    @property
    def entry_source(self) -> str:
        prefix, code = mangled(self.name), self.code
        count = len(code.inputs) + len(code.outputs)
        main, tensors = f"{prefix}___tvm_main__", [f"tensor{number}" for number in range(count)]
        unpacked = [f"data_of(args, {number})" for number in range(count)]
        unpacking = f"""\
    (void)type_codes, (void)out_value, (void)out_type_code, (void)resource_handle;
    if (num_args != {count})
        return -1;
"""
        if self.is_unpacked:
            main_head = f"int32_t {main}({', '.join(f'void *{name}' for name in tensors) or 'void'}) {{\n"
        else:
            main_head, tensors = f"int32_t {main}({_PACKED_PARAMETERS}) {{\n{unpacking}", unpacked
        if self.has_structs:
            fields = [
                f"{side}->{member}"
                for side, members in zip(("inputs", "outputs"), self.members, strict=True)
                for member in members
            ]
            run = f"    (void)inputs, (void)outputs;\n    return {main}({', '.join(fields)});"
        elif self.is_unpacked:
            run = f"{unpacking}    return {main}({', '.join(unpacked)});"
        else:
            run = f"    return {main}(args, type_codes, num_args, out_value, out_type_code, resource_handle);"
        helper = """
/* A TVMValue has 64 bits, and a DLTensor starts with the address of its elements. */
static inline void *data_of(void *args, int number) {
    return *((union { int64_t integer; void **tensor; } *)args)[number].tensor;
}
"""
        state = f"""
static {code.prefix}_state state;
static int has_started;

void {prefix}_reset(void) {{
    {code.prefix}_reset(&state);
    has_started = 1;
}}
"""
        if code.state:
            main_head += f"    if (!has_started)\n        {prefix}_reset();\n"
            tensors = [*tensors, "&state"]
        return f"""\
{self.header}
{code.header}{"" if self.has_structs else helper}
#ifdef __GNUC__
__attribute__((aligned({max(self.alignment, code.arena_alignment)})))
#endif
static {code.prefix}_arena workspace;
{state if code.state else ""}
{main_head}    return {code.prefix}_run({", ".join([*tensors, "&workspace"])});
}}

{self._run_signature} {{
{run}
}}
"""

    @property
    def metadata(self) -> dict[str, Any]:
        def described(keys: Iterable[str], ports: Sequence[Port]) -> dict[str, Any]:
            return {name: {"dtype": port.dtype, "size": port.bytes} for name, port in zip(keys, ports, strict=True)}

        code = self.code
        main = {
            "device": _CPU,
            "workspace_size_bytes": code.arena_bytes,
            "constants_size_bytes": code.weight_bytes,
            "io_size_bytes": sum(port.bytes for port in (*code.inputs, *code.outputs)),
            "inputs": described((port.name for port in code.inputs), code.inputs),
            "outputs": described(self.listed_names, code.outputs),
        }
        return {
            "model_name": self.name,
            "export_datetime": datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%SZ"),
            "executors": ["aot"],
            "external_dependencies": [],
            "memory": {"functions": {"main": [main], "operator_functions": []}},
            "style": "full-model",
            "target": [self.target],
        }


def contents(libraries: Sequence[Library]) -> dict[str, bytes]:
    """The files of a Model Library Format archive. Each source file compiles on its own."""
    modules = {library.name: library.metadata for library in libraries}
    if len({name.lower() for name in modules}) < len(libraries):
        raise BatonError("the modules of one archive need different names; give each a mod_name")
    texts = {"metadata.json": json.dumps({"version": _FORMAT_VERSION, "modules": modules}, indent=2) + "\n"}
    for each in libraries:
        texts[f"codegen/host/include/{mangled(each.name)}.h"] = each.header
        texts[f"codegen/host/src/{each.name}_lib0.c"] = each.entry_source
        texts[f"codegen/host/src/{each.name}_lib1.c"] = each.code.whole_source
        texts[f"src/{each.name}.relay"] = each.program
    empty = {f"parameters/{name}.params": bytes(parameters.encode({})) for name in modules}  # The weights are in the C.
    return {name: text.encode() for name, text in texts.items()} | empty


def write(libraries: Sequence[Library], path: files.PathLike) -> None:
    archives.write(path, contents(libraries))
