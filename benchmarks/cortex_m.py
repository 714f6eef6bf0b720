"""The instructions of one inference on emulated Cortex-M cores, with its arena and its flash.

Each model, of one int8 input and output, goes into the example's firmware. QEMU runs one instruction in a nanosecond,
so SysTick counts them. They are instructions, not cycles. The output has to equal that of Baton's native code.
"""

import subprocess
import tempfile
from pathlib import Path

import cmsis_nn
import numpy as np
from measuring import command_line, first_output, print_header, print_row

import baton

FIRMWARE = Path(__file__).parents[1] / "examples/firmware"
TICK_NANOSECONDS = {"cortex-m4": 40, "cortex-m55": 31.25}
PEER_STEPS = 2  # How far CMSIS-NN's output may be off: its dense layers round twice.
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


def measure(model: baton.CompiledModel, folder: Path, core: str, *settings: str, steps: int = 0) -> tuple[str, int]:
    """The millions of instructions of the C in `folder`, and the bytes of the whole firmware's code and weights."""
    [port] = model.inputs
    data = (np.arange(np.prod(port.shape)) ** 2 % 251).astype("int8").reshape(port.shape)
    (folder / "count.c").write_text(APP)
    make = ["make", "-s", "-C", FIRMWARE, f"BUILD={folder}", f"APP={folder}/count.c", f"CORE={core}", *settings]
    flash = int(output_of(*make).split()[6])
    reply = output_of(*make, "QEMU_FLAGS=-icount shift=0", "run", stdin=data.tobytes())
    expected = first_output(model, {port.name: data}).ravel().astype(int)
    if np.abs(np.frombuffer(reply[4:], np.int8) - expected).max() > steps:
        raise SystemExit(f"{folder.name} gives another output on the {core}")
    return f"{int.from_bytes(reply[:4], 'little') * TICK_NANOSECONDS[core] / 1e6:#.3g}", flash


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("models", type=Path, nargs="+", help=".tflite files")
    parser.add_argument("--cmsis-nn", type=Path, metavar="CHECKOUT", help="also count that library's kernels")
    args = parser.parse_args()
    print_header(["model", "core"], ["plain C", "CMSIS-NN", "its own kernels", "arena", "flash", "flash of plain C"])
    for core in TICK_NANOSECONDS:
        with tempfile.TemporaryDirectory() as scratch:
            library = args.cmsis_nn and cmsis_nn.build_library(args.cmsis_nn, core, Path(scratch))
            for path in args.models:
                model, peer_count = baton.compile(path), ""
                plain, own, peer = (Path(scratch, f"{path.stem}.{kind}") for kind in ("plain", "own", "cmsis_nn"))
                baton.export_c(path, plain)
                arena = baton.export_c(path, own, target=f"c -mcpu={core}")["arena_bytes"]
                (plain_count, plain_flash), (count, flash) = measure(model, plain, core), measure(model, own, core)
                if library:
                    peer.mkdir()
                    cmsis_nn.Program(path).write(args.cmsis_nn, peer)
                    peer_count, _ = measure(model, peer, core, f"LDLIBS={library} -lm", steps=PEER_STEPS)
                print_row(path.stem, core, plain_count, peer_count, count, arena, flash, plain_flash)


if __name__ == "__main__":
    main()
