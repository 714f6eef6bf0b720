"""Running the C of an archive on this machine, under a `main` that calls it as firmware does."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from baton.base.errors import BatonError
from baton.export.c import toolchain
from baton.relay.backend import library_format
from baton.relay.backend.library_format import Library


@dataclass(frozen=True)
class HostTest:
    libraries: Sequence[Library]
    includes: Sequence[str]
    prologue: str  # C for the start of `main`,
    epilogue: str  # and for its end.

    def run(self, inputs: bytes, folder: Path) -> tuple[list[list[bytes]], str]:
        """The outputs of each library, and what the program printed. Its files are left in `folder`."""
        done = subprocess.run([self._build(folder)], input=inputs, capture_output=True, cwd=folder)
        log = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode:
            raise BatonError(f"the program stops with the status {done.returncode}: {log.strip()}")
        with (folder / "outputs").open("rb") as file:
            return [[file.read(port.bytes) for port in library.code.outputs] for library in self.libraries], log

    def _build(self, folder: Path) -> Path:
        members = library_format.contents(self.libraries) | {"main.c": self._main.encode()}
        for name, content in members.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        flags = [flag for library in self.libraries for flag in library.code.flags]
        command = [*toolchain.compiler(), "-O1", f"-I{folder}/codegen/host/include", *flags, *toolchain.user_flags()]
        toolchain.run(command, [*(folder / name for name in members if name.endswith(".c")), "-lm"], folder / "runner")
        return folder / "runner"

    @property
    def _main(self) -> str:
        headers = [*self.includes, *(f"{library_format.mangled(library.name)}.h" for library in self.libraries)]
        includes = "".join(f'#include "{header}"\n' for header in headers)
        return f"""\
#include <stdio.h>

{includes}
int main(void) {{
    FILE *const results = fopen("outputs", "wb");
    if (!results)
        return 1;
{self.prologue}
{"".join(map(_call, self.libraries))}{self.epilogue}
    return fclose(results) != 0;
}}
"""


def _call(library: Library) -> str:
    prefix, code = library_format.mangled(library.name), library.code
    every = *code.inputs, *code.outputs
    lines = [f"static {port.c_type} {port.c_name}[{max(port.count, 1)}];" for port in every]
    lines += [f"if (fread({port.c_name}, 1, {port.bytes}, stdin) != {port.bytes}) return 1;" for port in code.inputs]
    if library.has_structs:
        for side, ports in (("inputs", code.inputs), ("outputs", code.outputs)):
            lines.append(f"struct {prefix}_{side} {side} = {{{', '.join(port.c_name for port in ports) or '0'}}};")
        arguments = "&inputs, &outputs"
    else:
        lines.append(f"struct {{ void *data; }} tensors[] = {{{', '.join(f'{{{port.c_name}}}' for port in every)}}};")
        handles = ", ".join(f"{{&tensors[{number}]}}" for number in range(len(every)))
        lines.append(f"union {{ void *handle; int64_t integer; }} args[] = {{{handles}}};")
        arguments = f"args, NULL, {len(every)}, NULL, NULL, NULL"
    lines.append(f"const int32_t status = {prefix}_run({arguments});")
    lines.append(f"extern const char *{code.prefix}_status_text(int32_t status);")
    lines.append(f"if (status) return fputs({code.prefix}_status_text(status), stderr), 1;")
    lines += [f"fwrite({port.c_name}, 1, {port.bytes}, results);" for port in code.outputs]
    return "    {\n" + "".join(f"        {line}\n" for line in lines) + "    }\n"
