"""Calibrating a model from start to finish."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from baton import ir
from baton.base import dtypes
from baton.base.errors import BatonError, InputError, warn
from baton.base.files import PathLike
from baton.base.progress import Progress, quiet
from baton.compiler.vm.subgraphs import inner_tensors
from baton.frontends.loading import as_module
from baton.frontends.parameters import Params
from baton.ir import Call, Expr, IRModule
from baton.ir.signature import input_specs
from baton.ops.base import axis_of
from baton.ops.histogram import BIN_COUNTS
from baton.runtime.model import thread_count
from baton.transforms.offload.calibration import counting, masks, recording, sharding
from baton.transforms.offload.calibration.counting import Watch
from baton.transforms.offload.calibration.result import Calibration
from baton.transforms.offload.calibration.samples import Samples, blaming, read
from baton.transforms.offload.calibration.sequences import with_state_values
from baton.transforms.offload.calibration.statistics import Statistics
from baton.transforms.offload.calibration.survey import Site, Survey

if TYPE_CHECKING:
    from onnx import ModelProto

DEFAULT_BINS = 4096


def calibrate(
    module: IRModule | PathLike | ModelProto,
    samples: Samples,
    *,
    every_layer: bool = False,
    per_channel: bool = False,
    channel_axis: int | None = None,
    bins: int = DEFAULT_BINS,
    skip_non_finite: bool = False,
    save_tensors: PathLike | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    params: Params | None = None,
    signature: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    scheduler: Any = None,
) -> Calibration:
    """Run a model over a data set, once, and gather the statistics of its tensors. No back end need be present.

    The tensors are those at the boundaries of its subgraphs; if it has none, or with `every_layer`, they are also its
    inputs and the results of all its layers. `samples` is an iterable of input dicts, a folder of .npz or .npy files,
    or one such file with the samples along its first axis.

    `per_channel` adds statistics with a sixteenth of the `bins` for each channel: along `channel_axis`, or else along
    the axis that the model's convolutions use, or else the last. NaN or infinity is an error, unless `skip_non_finite`
    is set or it is a mask: -inf on its way to a softmax or a maximum. `save_tensors` is a folder in which each sample's
    boundary tensors become an .npz file. `progress` is called with a stage, and how much of how much of it is done.
    `shapes`, `params`, `signature` and `threads` are as in `baton.compile`. `scheduler` is the address of a Dask
    scheduler, or a client, whose workers share the samples out among them.
    """
    if scheduler is not None and save_tensors is not None:
        raise BatonError("tensors are saved only where the model runs, so save_tensors cannot go with a scheduler")
    cores = None if scheduler is not None and threads is None else thread_count(threads)
    settings = _Settings(bins, skip_non_finite, cores, progress or quiet, save_tensors, scheduler)
    survey = Survey(ir.infer_types(as_module(module, shapes, params, signature)))
    if save_tensors is not None and not survey.boundaries:
        raise BatonError("only the tensors at the boundaries of subgraphs are saved; partition the model first")
    wanted = {*survey.boundary_sites, *(survey.layers if every_layer or not survey.boundaries else ())}
    sites = [site for site in survey.names if site in wanted]
    inner = {
        name.name_hint: [Site(name, *tensor) for tensor in inner_tensors(survey.module[name])]
        for name in (survey.boundaries if every_layer else ())
    }
    watched = list(dict.fromkeys(itertools.chain(sites, *inner.values())))
    axes = _channel_axes(survey.module, watched, channel_axis) if per_channel or channel_axis is not None else {}
    statistics, count = _observe(survey, watched, axes, samples, settings)
    names = {
        name.name_hint: ([survey.names[site] for site in entering], [survey.names[site] for site in leaving])
        for name, (entering, leaving) in survey.boundaries.items()
    }
    inside = {name: [statistics[site] for site in found] for name, found in inner.items()}
    return Calibration({survey.names[site]: statistics[site] for site in sites}, names, count, inside)


def calibrate_nodes(
    module: IRModule,
    nodes: Iterable[Expr],
    samples: Samples,
    *,
    channel_axes: Mapping[Expr, int] | None = None,
    bins: int = DEFAULT_BINS,
    threads: int | None = None,
    progress: Progress = quiet,
) -> dict[Expr, Statistics]:
    """For passes: the statistics of these tensors of `module`, which has its types."""
    survey, sites = Survey(module), dict[Expr, Site]()
    for node in nodes:
        if (site := survey.site_of(node)) is None:
            raise BatonError(f"a {type(node).__name__} that is to be calibrated is not a tensor of the module")
        sites[node] = site
    axes = {sites[node]: axis_of(axis, node.tensor_type.rank) for node, axis in (channel_axes or {}).items()}
    settings = _Settings(bins, None, thread_count(threads), progress)
    statistics, _ = _observe(survey, list(dict.fromkeys(sites.values())), axes, samples, settings)
    return {node: statistics[site] for node, site in sites.items()}


@dataclass(frozen=True)
class _Settings:
    bins: int
    skip_non_finite: bool | None  # None where the user has no such choice.
    threads: int | None
    progress: Progress
    save_tensors: PathLike | None = None
    scheduler: Any = None

    def __post_init__(self) -> None:
        if self.bins not in BIN_COUNTS:
            raise BatonError(f"bins must be a power of two from {BIN_COUNTS[0]} to {BIN_COUNTS[-1]}, not {self.bins!r}")


def _observe(
    survey: Survey, sites: Sequence[Site], axes: Mapping[Site, int], samples: Samples, settings: _Settings
) -> tuple[dict[Site, Statistics], int]:
    def named(site: Site) -> str:
        return repr(survey.names.get(site) or str(site.node.span or "a tensor"))

    samples = with_state_values(survey.module, samples, settings.threads)
    stream = read(samples, input_specs(survey.module["main"]), settings.progress)
    first = next(stream)  # Bad data is reported before the wait for the compiler.
    folder = None if settings.save_tensors is None else recording.Folder(settings.save_tensors)
    maskable, log = masks.maskable(survey.module), recording.Log(survey)
    watches = [
        Watch(site, int(settings.bins), site.node in maskable and site.type.dtype in dtypes.FLOATS, axes.get(site))
        for site in sites
    ]
    count, warned = 0, False

    def complain(label: str, watch: Watch, values: int) -> None:
        nonlocal warned
        problem = f"{label}: {named(watch.site)} holds NaN or infinity, in {values} of its values"
        if settings.skip_non_finite is None:
            raise InputError(f"{problem}; mend that sample, or leave it out")
        if not settings.skip_non_finite:
            raise InputError(f"{problem}; to leave them out, set skip_non_finite (--skip-non-finite)")
        if not warned:
            warn(f"{problem}; these and any later ones are left out")
        warned = True

    if settings.scheduler is not None:
        everything = itertools.chain([first], stream)
        totals, count = sharding.count_on(
            settings.scheduler, survey.module, watches, everything, settings.threads, complain
        )
        return dict(zip(sites, totals, strict=True)), count
    listener = log.add if folder else None
    counter = counting.counter(survey.module, watches, thread_count(settings.threads), settings.progress, listener)
    for label, arrays in itertools.chain([first], stream):
        with blaming(label):
            counter.add(arrays)
        if not warned and (found := counter.first_non_finite()):
            complain(label, *found)
        if folder:
            folder.write(log.take())
        count += 1
    return dict(zip(sites, counter.statistics(), strict=True)), count


def _channel_axes(module: IRModule, sites: Sequence[Site], chosen: int | None) -> dict[Site, int]:
    """For the tensors that have a fixed number of channels."""
    usual: dict[int, int] = {}
    for node in ir.post_order(ir.Tuple(module.functions.values())):
        attrs = node.attrs if isinstance(node, Call) else None
        layout = getattr(attrs, "data_layout", None) or getattr(attrs, "layout", None)
        if isinstance(layout, str) and layout.isalpha() and "C" in layout:
            usual.setdefault(len(layout), layout.index("C"))
    axes = {}
    for site in sites:
        shape = site.type.shape
        axis = usual.get(len(shape), -1) if chosen is None else chosen
        if -len(shape) <= axis < len(shape) and isinstance(size := shape[axis], int) and size:
            axes[site] = axis % len(shape)
    return axes
