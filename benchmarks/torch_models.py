"""Check the PyTorch modules of export_models.py, through baton.from_torch, against eager PyTorch."""

import sys

import torch
from export_models import MODELS, FirstOutput
from measuring import TOLERANCE, command_line, error, print_header, print_row

import baton

NAMES = [name for name in MODELS if name not in ("minilm", "piper")]  # Those two are ONNX files.


@torch.no_grad()
def check(name: str) -> bool:
    torch.manual_seed(0)
    module, inputs = MODELS[name].build()
    net, args = FirstOutput(module, list(inputs)).eval(), tuple(inputs.values())
    model = baton.compile(baton.from_torch(net, args))
    actual = model.run(dict(zip(model.input_names, args, strict=True)))
    difference = error(actual, {model.output_names[0]: net(*args).numpy()})
    print_row(name, f"{difference:.1e}")
    return difference <= TOLERANCE


def main() -> int:
    names = command_line(__doc__, NAMES).parse_args().names
    print_header(["model"], ["error"])
    return 0 if all(list(map(check, names))) else 1


if __name__ == "__main__":
    sys.exit(main())
