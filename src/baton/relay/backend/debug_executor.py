"""A graph executor that tells where the time goes."""

from __future__ import annotations

import csv
import io
import json
import sys
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from baton.base.errors import UnsupportedError
from baton.relay.backend import graph_executor
from baton.relay.backend.graph_executor import GraphModule, kernel_name
from baton.runtime.ndarray import Device
from baton.te.ignored import warn_ignored
from baton.te.module import Module

_NAME, _DURATION, _PERCENT, _LAYERS = _COLUMNS = "Name", "Duration (us)", "Percent", "Layers"
_RUNS = 10


@dataclass(frozen=True)
class Report:
    """A row for each kernel, in the order of execution, with its median time."""

    calls: list[dict[str, Any]]

    def table(self, sort: bool = True, aggregate: bool = True, col_sums: bool = True) -> str:
        """Each kernel has one row already, so `aggregate` changes nothing."""
        rows = sorted(self.calls, key=lambda row: -row[_DURATION]) if sort else self.calls
        if col_sums:
            rows = [*rows, {_NAME: "Sum", _DURATION: sum(row[_DURATION] for row in rows), _PERCENT: 100, _LAYERS: ""}]
        width = max((len(row[_NAME]) for row in rows), default=0)
        lines = [f"{_NAME:{width}}  {_DURATION}  {_PERCENT}  {_LAYERS}"]
        lines += [f"{r[_NAME]:{width}}  {r[_DURATION]:13.2f}  {r[_PERCENT]:7.2f}  {r[_LAYERS]}".rstrip() for r in rows]
        return "\n".join(lines)

    def csv(self) -> str:
        writer = csv.DictWriter(text := io.StringIO(), _COLUMNS)
        writer.writeheader()
        writer.writerows(self.calls)
        return text.getvalue()

    def json(self) -> str:
        return json.dumps({"calls": self.calls})

    def __str__(self) -> str:
        return self.table()


class GraphModuleDebug(GraphModule):
    """Kernels share their memory and use layouts of their own, so no tensors are written to `dump_root`."""

    def __init__(
        self, module: Module, device: object = None, graph_json_str: str = "", dump_root: str | None = None
    ) -> None:
        warn_ignored("a fused kernel keeps no inner values to dump", dump_root=dump_root)
        super().__init__(module)

    def run(self, number: Any = _RUNS, repeat: Any = 1, **input_dict: Any) -> None:
        """Run, and write each kernel's time to standard output."""
        sort = input_dict.pop("sort_by_time", True)
        for option in ("limit_zero_time_iterations", "repeats_to_cooldown"):
            input_dict.pop(option, None)
        pacing = {option: input_dict.pop(option, None) for option in ("min_repeat_ms", "cooldown_interval_ms")}
        warn_ignored("the kernels are timed in `number * repeat` runs of the model, with no pause", **pacing)
        super().run(**input_dict)
        sys.stdout.write(f"{self._report(max(number * repeat, 1)).table(sort)}\n")

    def profile(self, collectors: object = None, **input_dict: ArrayLike) -> Report:
        if collectors:
            raise UnsupportedError("Baton measures time, and takes no collectors of other metrics")
        super().run(**input_dict)
        return self._report(_RUNS)

    def debug_get_output(self, node: object, out: object = None) -> None:
        raise UnsupportedError(
            "a fused kernel keeps no inner values; build the module from relay.analysis.extract_intermdeiate_expr"
        )

    def exit(self) -> None:
        """There is no folder of dumps to remove."""

    def _report(self, runs: int) -> Report:
        steps = self.module["time_steps"](runs)
        total = sum(seconds for *_, seconds in steps) or 1
        rows = (
            (kernel_name(step, number), seconds * 1e6, 100 * seconds / total, ", ".join(step.layers))
            for number, (step, _, seconds) in enumerate(steps)
        )
        return Report([dict(zip(_COLUMNS, row, strict=True)) for row in rows])


def create(
    graph_json_str: str,
    libmod: Module,
    device: Device | list[Device] | None = None,
    dump_root: str | None = None,
    *,
    ctx: Device | None = None,
) -> GraphModuleDebug:
    return GraphModuleDebug(graph_executor.create(graph_json_str, libmod, device, ctx=ctx).module, dump_root=dump_root)
