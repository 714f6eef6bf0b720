"""Counting shards of a data set on the workers of a Dask cluster. Histograms add up exactly, in whatever order."""

import json
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from baton import ir
from baton.base import cluster
from baton.base.dtypes import Array
from baton.base.errors import BatonError
from baton.base.progress import quiet
from baton.frontends.relay_json import load_json, save_json
from baton.ir import IRModule
from baton.runtime.model import thread_count
from baton.transforms.offload.calibration import counting
from baton.transforms.offload.calibration.counting import Watch
from baton.transforms.offload.calibration.samples import blaming
from baton.transforms.offload.calibration.statistics import Statistics
from baton.transforms.offload.calibration.survey import Site

Sample = tuple[str, list[Array]]

_LARGEST_SHARD = 64  # Samples.
_SHARD_BYTES = 8 << 20
_one_at_a_time = threading.Lock()  # A sample already keeps all of a worker's cores busy.


def count_on(
    scheduler: Any,
    module: IRModule,
    watches: Sequence[Watch],
    samples: Iterable[Sample],
    threads: int | None,
    complain: Callable[[str, Watch, int], None],
) -> tuple[list[Statistics], int]:
    """The statistics of each watch, and the number of samples. `complain` hears of each shard's first NaN."""
    totals: list[Statistics] = []

    def collect(future: Any) -> None:
        try:
            rows, fault = cluster.result(client, future)
        except BatonError:
            raise
        except Exception as error:
            raise BatonError(f"a shard of the data was lost on the cluster: {error!r}") from error
        if fault:
            complain(fault[0], watches[fault[1]], fault[2])
        found = [
            Statistics(whole, watch.axis, channels) for watch, (whole, channels) in zip(watches, rows, strict=True)
        ]
        totals[:] = map(Statistics.merge, totals, found) if totals else found

    def submit(function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # It advises scattering.
            return client.submit(function, *arguments, workers=workers, allow_other_workers=True, pure=False)

    with cluster.connected(scheduler) as client:
        workers, pending, count = cluster.usable_workers(client), deque[Any](), 0
        # Scattered data dies with its worker, whereas the scheduler can run a task again.
        job = submit(str, _describe(module, watches))
        for shard in _shards(samples):
            if len(pending) >= 2 * len(workers):  # The data set need not fit in anyone's memory.
                collect(pending.popleft())
            pending.append(submit(_count, job, shard, threads))
            count += len(shard)
        while pending:
            collect(pending.popleft())
    return totals, count


def _shards(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """They start small, so that even a few samples are shared out."""
    shard, size, made = list[Sample](), 0, 0
    for label, arrays in samples:
        shard.append((label, [array.copy() for array in arrays]))  # A loader may use its buffers again.
        size += sum(array.nbytes for array in arrays)
        if size >= _SHARD_BYTES or len(shard) >= min(1 + made // 4, _LARGEST_SHARD):
            yield shard
            shard, size, made = [], 0, made + 1
    if shard:
        yield shard


def _describe(module: IRModule, watches: Sequence[Watch]) -> str:
    """As JSON, in which a node is known by its position in its function."""
    positions = {
        name: {node: position for position, node in enumerate(ir.post_order(function))}
        for name, function in module.functions.items()
    }
    listed = [
        (w.site.function.name_hint, positions[w.site.function][w.site.node], w.site.path, w.bins, w.masks, w.axis)
        for w in watches
    ]
    return json.dumps(listed) + "\n" + save_json(module)


@lru_cache(1)
def _prepare(job: str, threads: int | None) -> tuple[list[Watch], counting.Counter]:
    listed, _, text = job.partition("\n")
    module = ir.infer_types(load_json(text))
    nodes = {name.name_hint: ir.post_order(function) for name, function in module.functions.items()}
    watches = [
        Watch(Site(module.get_global_var(name), nodes[name][position], tuple(path)), *rest)
        for name, position, path, *rest in json.loads(listed)
    ]
    return watches, counting.counter(module, watches, thread_count(threads), quiet)


def _count(job: str, shard: Sequence[Sample], threads: int | None) -> tuple[list[Any], tuple[str, int, int] | None]:
    """The rows of each watch; and the sample, the watch and the count of the first values that are not finite."""
    with _one_at_a_time:
        (watches, counter), fault = _prepare(job, threads), None
        counter.clear()
        for label, arrays in shard:
            with blaming(label):
                counter.add(arrays)
            if not fault and (found := counter.first_non_finite()):
                fault = label, watches.index(found[0]), found[1]
        return [(each._row, each._channel_rows) for each in counter.statistics()], fault
