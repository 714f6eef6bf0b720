"""Gradients against eager PyTorch: their accuracy, and the time of a forward and backward step.

The models are those of export_models.py, in evaluation mode, under a cross-entropy loss. Every parameter gets a
gradient. An error is the largest difference from PyTorch's gradients in float64, as a fraction of their largest value.
The two engines take turns, and the times are medians. It exits with 1 if they differ from each other by over 1e-3.
"""

import copy
import sys

import numpy as np
import torch
from export_models import MODELS
from measuring import TOLERANCE, Arrays, command_line, in_turns, milliseconds, print_header, print_row
from torch import Tensor, nn

import baton

BATCH_AXES = {"resnet18": 0, "lstm": 1}


class WithLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.model(x)[0].flatten(0, -2), labels)


def prepare(name: str, batch: int) -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    model, inputs = MODELS[name].build()
    [example] = inputs.values()
    x = torch.cat([torch.randn_like(example) for _ in range(batch)], BATCH_AXES[name])
    with torch.no_grad():
        rows, classes = model.eval()(x)[0].flatten(0, -2).shape
    return WithLoss(model).eval(), x, torch.randint(classes, (rows,))


def eager_step(net: nn.Module, x: Tensor, labels: Tensor) -> Arrays:
    net.zero_grad()
    net(x, labels).backward()
    return {f"{name}.grad": parameter.grad.numpy() for name, parameter in net.named_parameters()}


def error(actual: Arrays, expected: Arrays) -> float:
    differences, sizes = np.array([(np.abs(actual[key] - x).max(), np.abs(x).max()) for key, x in expected.items()]).T
    return float(differences.max() / sizes.max())


def measure(name: str, batch: int, threads: int, rounds: int) -> bool:
    net, x, labels = prepare(name, batch)
    module = baton.from_torch(net, (x, labels))
    weights = baton.weights(module)
    model = baton.compile(baton.value_and_grad(module, weights), threads=threads)
    inputs = {"x": x.numpy(), "labels": labels.numpy(), **weights}
    steps = lambda: model.run(inputs), lambda: eager_step(net, x, labels)

    exact, found = eager_step(copy.deepcopy(net).double(), x.double(), labels), [step() for step in steps]
    ours, theirs = np.median(in_turns(steps, rounds), axis=0)
    errors = (f"{error(gradients, exact):.0e}" for gradients in found)
    print_row(name, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.2f}", *errors)
    return error(*found) <= TOLERANCE


def main() -> int:
    parser = command_line(__doc__, BATCH_AXES)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print_header(["model"], ["Baton", "eager PyTorch", "PyTorch / Baton", "Baton's error", "PyTorch's"])
    passed = [measure(name, args.batch, args.threads, args.rounds) for name in args.names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
