"""Running the samples through the float model, once for the ranges and again for each layer's moments."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from baton.base.progress import Progress
from baton.ir import Expr, IRModule
from baton.ir.signature import input_specs
from baton.transforms.offload.calibration import Statistics, calibrate_nodes
from baton.transforms.offload.calibration.samples import Samples, read
from baton.transforms.offload.calibration.sequences import with_state_values
from baton.transforms.quantization.layers import FloatLayer, Product, Users
from baton.transforms.quantization.observing import Moments, Reservoir, observe
from baton.transforms.quantization.recipes import Recipe, rectified
from baton.transforms.quantization.selection import Selection


class Observations(NamedTuple):
    products: list[Product]
    statistics: Mapping[Expr, Statistics]
    moments: Mapping[FloatLayer, Moments]
    work: Mapping[FloatLayer, float]  # The multiply-adds of all layers.
    peaks: Mapping[Expr, Sequence[float]]  # The largest magnitude in each sample, of the stored tensors.


def observed(
    module: IRModule,
    users: Users,
    selection: Selection,
    samples: Samples,
    reservoir: Reservoir,
    threads: int,
    progress: Progress,
    stored: Sequence[Expr] = (),
) -> Observations:
    arithmetics, specs = selection.arithmetics, input_specs(module["main"])
    products = [Product(layer, users) for layer in arithmetics if not layer.is_table]
    watched = [*stored, *(product.layer.data for product in products)]
    watched += [rectified(product, users) for product in products if arithmetics[product.layer].shifts]
    names, samples = [spec.name for spec in specs], with_state_values(module, samples, threads)
    stream = reservoir.passing(dict(zip(names, arrays, strict=True)) for _, arrays in read(samples, specs, progress))
    statistics = calibrate_nodes(module, watched or module["main"].params, stream, threads=threads)
    moments = {each.layer: Moments(each, statistics[each.layer.data], len(reservoir.samples)) for each in products}
    peaks = {node: list[float]() for node in stored}
    work = observe(module, selection.layers, moments, reservoir.samples, threads, progress, peaks)
    return Observations(products, statistics, moments, work, peaks)


def counted(recipes: Iterable[Recipe], total: int, progress: Progress) -> Iterator[Recipe]:
    for number, recipe in enumerate(recipes, 1):
        yield recipe
        progress("Rounding", number, total)
