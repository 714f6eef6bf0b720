"""Gradients against eager PyTorch: their accuracy, and the time of a forward and backward step.

Usage: training.py [NAME...] [--batch 8] [--threads N] [--rounds 7]

The models are those of export_models.py, in evaluation mode, under a cross-entropy loss. Every parameter gets a
gradient. An error is the largest difference, as a fraction of the largest value: of all the gradients, and then of
that parameter's own for which this is worst. The two engines take turns, and the times are medians. It exits with 1 if
the first error against PyTorch is over 1e-3.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from export_models import MODELS
from torch import Tensor, nn

import baton

LIMIT = 1e-3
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


def eager_step(net: nn.Module, x: Tensor, labels: Tensor) -> dict[str, np.ndarray]:
    net.zero_grad()
    net(x, labels).backward()
    return {f"{name}.grad": parameter.grad.numpy() for name, parameter in net.named_parameters()}


def seconds(step: Callable[[], object]) -> float:
    time.sleep(0.05)  # For the other engine's threads to stop spinning.
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def report(title: str, actual: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> float:
    errors, sizes = np.array([(np.abs(actual[key] - x).max(), np.abs(x).max()) for key, x in expected.items()]).T
    whole = float(errors.max() / sizes.max())
    print(f"  {title}: {whole:.1e}, and {(errors / sizes).max():.1e} for one parameter", flush=True)
    return whole


def measure(name: str, batch: int, threads: int, rounds: int) -> bool:
    net, x, labels = prepare(name, batch)
    module = baton.from_torch(net, (x, labels))
    weights = baton.weights(module)
    model = baton.compile(baton.value_and_grad(module, weights), threads=threads)
    inputs = {"x": x.numpy(), "labels": labels.numpy(), **weights}
    steps = {"Baton": lambda: model.run(inputs), "PyTorch": lambda: eager_step(net, x, labels)}

    exact = eager_step(copy.deepcopy(net).double(), x.double(), labels)
    found = {engine: step() for engine, step in steps.items()}

    turns = [[seconds(step) for step in steps.values()] for _ in range(rounds)]
    ours, theirs = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
    print(f"{name} at batch {batch}: Baton {ours:.0f} ms, PyTorch {theirs:.0f} ms, {theirs / ours:.2f}x")
    whole = report("Baton against PyTorch", found["Baton"], found["PyTorch"])
    for engine, gradients in found.items():
        report(f"{engine} against float64", gradients, exact)
    return whole <= LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare baton.value_and_grad with eager PyTorch.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BATCH_AXES))
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if unknown := set(args.names) - set(BATCH_AXES):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    torch.set_num_threads(args.threads)
    passed = [measure(name, args.batch, args.threads, args.rounds) for name in args.names or BATCH_AXES]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
