"""The outcome of calibrating a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from baton.base.errors import BatonError
from baton.base.files import PathLike
from baton.ir import Constant, Expr
from baton.transforms.offload.calibration import storage
from baton.transforms.offload.calibration.statistics import Statistics


@dataclass(frozen=True)
class Boundary:
    """The tensors that enter and leave a subgraph, with tuples flattened, and their names in `tensors`."""

    inputs: tuple[Statistics, ...]
    outputs: tuple[Statistics, ...]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    inside: tuple[Statistics, ...] = ()  # With `every_layer`: what each of its operators gives.
    _places: Mapping[Expr, int] = field(default_factory=dict, repr=False, compare=False)

    def at(self, places: Mapping[Expr, int]) -> Boundary:
        """For the function whose tensors have these places among `inputs` and `inside`."""
        return replace(self, _places=places)

    def of(self, tensor: Expr) -> Statistics:
        """The statistics of any tensor of the function that `Backend.compile` is given."""
        if isinstance(tensor, Constant):
            raise BatonError("a constant is not calibrated; its values are `constant.data.numpy()`")
        if not isinstance(tensor, Expr) or tensor not in self._places:
            raise BatonError("only the tensors of `subgraph.function` itself have statistics, not those of a copy")
        known = self.inputs + self.inside
        if self._places[tensor] >= len(self.inputs):
            if not self.inside:
                raise BatonError("for the tensors inside a subgraph, calibrate with every_layer (--every-layer)")
            if max(self._places.values()) >= len(known):
                raise BatonError("the calibration does not fit; calibrate the partitioned module that is compiled")
        return known[self._places[tensor]]


class Calibration:
    """The statistics of a model's tensors over a data set. `baton.calibrate` and `Calibration.load` make one."""

    def __init__(
        self,
        tensors: Mapping[str, Statistics],
        subgraphs: Mapping[str, tuple[Sequence[str], Sequence[str]]],
        samples: int,
        inside: Mapping[str, Sequence[Statistics]] | None = None,
    ) -> None:
        self.tensors = dict(tensors)  # In the order in which the model computes them.
        self.samples = samples
        self._names = {name: (tuple(inputs), tuple(outputs)) for name, (inputs, outputs) in subgraphs.items()}
        self._inside = {name: tuple((inside or {}).get(name, ())) for name in subgraphs}
        self.subgraphs = {
            name: Boundary(
                tuple(tensors[x] for x in ins), tuple(tensors[x] for x in outs), ins, outs, self._inside[name]
            )
            for name, (ins, outs) in self._names.items()
        }

    def ranges(
        self, method: str = "minmax", *, percentile: float = 99.99, bits: int = 8, symmetric: bool = False
    ) -> dict[str, tuple[float, float]]:
        """The `range` of each tensor."""
        return {
            name: statistics.range(method, percentile=percentile, bits=bits, symmetric=symmetric)
            for name, statistics in self.tensors.items()
        }

    def merge(self, *others: Calibration) -> Calibration:
        """The calibration of the same model over the samples of all, exactly as one run over them would give it."""
        for other in others:
            if odd := self.tensors.keys() ^ other.tensors.keys():
                raise BatonError(f"these calibrations are not of the same model: only one has the tensor {min(odd)!r}")
            if self._names != other._names:
                raise BatonError("these calibrations are not of the same model: their subgraphs differ")
        tensors = {
            name: reduce(Statistics.merge, (other.tensors[name] for other in others), statistics)
            for name, statistics in self.tensors.items()
        }
        shards = {name: zip(*(each._inside[name] for each in (self, *others)), strict=False) for name in self._inside}
        inside = {name: [reduce(Statistics.merge, tensor) for tensor in each] for name, each in shards.items()}
        return Calibration(tensors, self._names, sum(each.samples for each in (self, *others)), inside)

    def save(
        self,
        path: PathLike,
        method: str = "minmax",
        *,
        percentile: float = 99.99,
        bits: int = 8,
        symmetric: bool = False,
    ) -> None:
        """Write JSON with all the statistics, and for other tools to read, each tensor's range by `method`."""
        choice = {"method": method, "percentile": percentile, "bits": bits, "symmetric": symmetric}
        storage.write(path, self.tensors, self._names, self.samples, self._inside, choice)

    @staticmethod
    def load(path: PathLike) -> Calibration:
        return Calibration(*storage.read(path))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Calibration):
            return NotImplemented
        return (self.samples, self.subgraphs, self.tensors) == (other.samples, other.subgraphs, other.tensors)

    def __repr__(self) -> str:
        return (
            f"<Calibration of {len(self.tensors)} tensors and {len(self.subgraphs)} subgraphs, {self.samples} samples>"
        )
