"""What the samples tell of each layer: the range of its data, how its rows are correlated, and its work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from baton import ir
from baton.base import dims
from baton.base.dtypes import Array
from baton.base.progress import Progress
from baton.ir import Expr, Function, IRModule, TensorType
from baton.ir.signature import input_specs
from baton.runtime.inputs import solve
from baton.transforms.offload.calibration import Statistics, probing
from baton.transforms.offload.calibration.survey import Site, Survey
from baton.transforms.quantization.layers import FloatLayer, Product

Sample = dict[str, Array]

_FEWEST_KEPT, _MOST_KEPT, _KEPT_BYTES = 32, 256, 16 << 20
_ROWS = 6144  # Of a layer's data, over all samples, that go into its moments.
_EXAMPLES = 256  # Rows that are kept as they are.
_BLOCK = 576  # Inputs whose correlations are known. The cost grows with this, and the gain hardly does.
_UNKNOWN_SIZE = 64


class Reservoir:
    """An even draw from a stream of samples, for the steps that go over them again."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []

    def passing(self, stream: Iterable[Sample]) -> Iterator[Sample]:
        random, room = np.random.default_rng(0), 0
        for number, sample in enumerate(stream):
            size = sum(array.nbytes for array in sample.values())
            room = room or min(max(_KEPT_BYTES // max(size, 1), _FEWEST_KEPT), _MOST_KEPT)
            if (place := number if number < room else int(random.integers(number + 1))) < room:
                self.samples[place : place + 1] = [{name: array.copy() for name, array in sample.items()}]
            yield sample


def in_blocks(array: Array) -> Array:
    """[groups, depth, n] as [groups x blocks, a block's depth, n], padded with zeros."""
    groups, depth, width = array.shape
    blocks = -(-depth // _BLOCK)
    return np.pad(array, [(0, 0), (0, -depth % blocks), (0, 0)]).reshape(groups * blocks, -1, width)


class Moments:
    """Sums over the rows that a weight multiplies. They are in multiples of `unit`, so that none overflows."""

    def __init__(self, product: Product, statistics: Statistics, samples: int) -> None:
        self.unit = max(-statistics.min, statistics.max, float(np.finfo(np.float32).tiny))
        self.count = 0
        self.peaks: list[float] = []  # The largest magnitude in each sample.
        self.sums: Array = np.zeros(())  # [groups, depth]
        self.products: Array = np.zeros((), np.float32)  # Of each two inputs, `in_blocks`.
        self.largest: Array = np.zeros((), np.float32)  # The magnitude of each input, [groups, depth].
        self.examples: list[Array] = []
        self._product, self._samples, self._random = product, samples, np.random.default_rng(0)

    def add(self, data: Array) -> None:
        if not data.size:
            return
        rows = self._product.rows(data, -(-_ROWS // self._samples), self._random) / np.float32(self.unit)
        blocks = in_blocks(rows.swapaxes(1, 2))
        self.count += rows.shape[1]
        self.peaks.append(max(-float(data.min()), float(data.max())) / self.unit)
        self.sums = self.sums + rows.sum(axis=1)
        self.products = self.products + blocks @ blocks.swapaxes(1, 2)
        self.largest = np.maximum(self.largest, np.abs(rows).max(axis=1))
        if not self._product.is_convolution and len(self.examples) < _EXAMPLES:
            self.examples += list(rows[0, : -(-_EXAMPLES // self._samples)].copy())


def observe(
    module: IRModule,
    layers: Sequence[FloatLayer],
    moments: Mapping[FloatLayer, Moments],
    samples: Sequence[Sample],
    threads: int,
    progress: Progress,
    peaks: Mapping[Expr, list[float]] | None = None,
) -> dict[FloatLayer, float]:
    """Fills the `moments`, and gives each layer's multiply-adds for an average sample.

    The lists in `peaks` get their tensor's largest magnitude in each sample.
    """
    survey, readers = Survey(module), defaultdict[Site, list[FloatLayer]](list)
    for layer in layers:
        if not layer.is_table and (site := survey.site_of(layer.data)):
            readers[site].append(layer)
    watched = {site: found for node, found in (peaks or {}).items() if (site := survey.site_of(node))}
    work, specs, sites = dict.fromkeys(layers, 0.0), input_specs(module["main"]), list({**readers, **watched})
    sizes: dict[dims.Symbol, int] = {}

    def receive(number: int, data: Array) -> None:
        if sites[number] in watched:
            watched[sites[number]].append(float(np.abs(data).max(initial=0, where=np.abs(data) < 2.0**64)))
        for layer in readers[sites[number]]:
            work[layer] += _multiply_adds(layer, data, sizes) / len(samples)
            if layer in moments:
                moments[layer].add(data)

    run = _tapped(module, sites, receive, threads, progress) if sites else lambda arrays: None
    for number, sample in enumerate(samples):
        sizes = solve(specs, [array.shape for array in sample.values()])
        run(list(sample.values()))
        progress("Observing", number + 1, len(samples))
    return work


def _tapped(
    module: IRModule, sites: Sequence[Site], receive: Callable[[int, Array], None], threads: int, progress: Progress
) -> Callable[[Sequence[Array]], object]:
    """As `probing.tapped`, but in one native call where the program is a plain graph."""
    if not (graph := probing.flattened(module, sites)):
        return probing.tapped(module, sites, receive, threads)
    params, values = graph
    main = probing.native(Function(params, ir.Tuple(value for _, value in values)), threads, progress)

    def run(arrays: Sequence[Array]) -> None:
        for (number, _), data in zip(values, main(arrays), strict=True):
            receive(number, data)

    return run


def _multiply_adds(layer: FloatLayer, data: Array, sizes: Mapping[dims.Symbol, int]) -> float:
    """Sizes that depend on data are made up, and the count is then scaled to the size that the data really has."""

    def fixed(node: Expr) -> TensorType:
        shape = [dims.substitute(size, sizes) for size in node.tensor_type.shape]
        return TensorType([size if isinstance(size, int) else _UNKNOWN_SIZE for size in shape], node.tensor_type.dtype)

    flops = dims.evaluate(layer.call.attrs.flops(fixed(layer.call), *map(fixed, layer.call.args)), {})
    return flops / 2 * data.size / max(dims.evaluate(fixed(layer.data).size, {}), 1)
