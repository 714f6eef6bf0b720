"""The instructions of one inference on emulated Cortex-M cores, with its arena and its flash.

Each model, of one int8 input and output, goes into the example's firmware. QEMU runs one instruction in a nanosecond,
so SysTick counts them. They are instructions, not cycles. The output has to equal that of Baton's native code.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import baton

FIRMWARE = Path(__file__).parents[1] / "examples/firmware"
BUILDS = (("c", "cortex-m4"), ("c -mcpu=cortex-m4", "cortex-m4"), ("c -mcpu=cortex-m55", "cortex-m55"))
TICK_NANOSECONDS = {"cortex-m4": 40, "cortex-m55": 31.25}
APP = """
#include "board.h"
#include "model.h"

#define SYSTICK ((volatile uint32_t *)0xE000E010)

int main(void) {
    static int8_t input[MODEL_INPUT_0_BYTES], output[MODEL_OUTPUT_0_BYTES];
    static model_arena arena;
    board_read(input, sizeof input);
    SYSTICK[1] = 0xffffff, SYSTICK[2] = 0, SYSTICK[0] = 5;
    const uint32_t start = SYSTICK[2];
    const int32_t status = model_run(input, output, &arena);
    const uint32_t ticks = (start - SYSTICK[2]) & 0xffffff;
    board_write(&ticks, sizeof ticks);
    board_write(output, sizeof output);
    return status;
}
"""


def output_of(*command: str | Path, stdin: bytes = b"") -> bytes:
    return subprocess.run(command, input=stdin, check=True, stdout=subprocess.PIPE).stdout


def measure(path: Path, target: str, core: str) -> tuple[int, int, int]:
    """The instructions, the bytes of the arena, and those of the whole firmware's code and weights."""
    with tempfile.TemporaryDirectory() as folder:
        description = baton.export_c(path, folder, target=target)
        [port] = description["inputs"]
        data = (np.arange(port["bytes"]) ** 2 % 251).astype("int8").reshape(port["shape"])
        Path(folder, "count.c").write_text(APP)
        make = ["make", "--silent", "-C", FIRMWARE, f"BUILD={folder}", f"APP={folder}/count.c", f"CORE={core}"]
        flash = int(output_of(*make).split()[6])
        reply = output_of(*make, "QEMU_FLAGS=-icount shift=0", "run", stdin=data.tobytes())
    [expected] = baton.compile(path).run({port["name"]: data}).values()
    if reply[4:] != expected.tobytes():
        raise SystemExit(f"{path.name} gives another output on the {core}")
    return round(int.from_bytes(reply[:4], "little") * TICK_NANOSECONDS[core]), description["arena_bytes"], flash


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    print("| model | target | core | instructions | arena | flash |\n| --- | --- | --- | ---: | ---: | ---: |")
    for path in parser.parse_args().models:
        for target, core in BUILDS:
            figures = (f"{figure:,}" for figure in measure(path, target, core))
            print("|", " | ".join([path.stem, f"`{target}`", core, *figures]), "|", flush=True)


if __name__ == "__main__":
    main()
