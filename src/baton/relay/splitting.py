"""Cutting a program into the stages of a pipeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from baton import ir
from baton.base.errors import BatonError
from baton.ir import Expr, IRModule
from baton.relay.backend.binding import bind_params_by_name
from baton.relay.backend.pipeline_config import PipelineConfig

if TYPE_CHECKING:
    from baton.transforms.offload.pipelines.cutting import Piece

__all__ = ["graph_split"]


class Stages(list[IRModule]):
    """The modules that `graph_split` makes, in order."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        super().__init__(ir.infer_types(piece.module) for piece in pieces)
        self._feeds = [piece.feeds for piece in pieces]

    def pipeline_config(self) -> PipelineConfig:
        """The modules, connected to each other and to the program's own inputs and outputs."""
        config = PipelineConfig()
        for module, feeds in zip(self, self._feeds, strict=True):
            for name in config[module].input_types:
                source = config[self[feeds[name][0]]]["output"][feeds[name][1]] if name in feeds else None
                (source or config["input"][name]).connect(config[module]["input"][name])
        for position in range(len(config[self[-1]].output_types)):
            config[self[-1]]["output"][position].connect(config["output"][position])
        return config


def graph_split(
    expr: Expr | IRModule, split_conf: Sequence[Mapping[str, Any]] | int, params: Mapping[str, Any] | None = None
) -> Stages:
    """Cut a function or a module into modules that compute the same when they run one after another.

    `split_conf` lists cuts in order, each as `{"op_name": "nn.conv2d", "op_index": 1}`, which falls after the second
    convolution. A number in its place asks for that many stages of equal cost. `params` become constants.

    Each use of a tensor from an earlier stage is an input named `data_n_<k>`, numbered across all stages. A stage
    returns the tensors that later ones use, in order of first use, and the last stage returns the program's result.
    """
    from baton.transforms.offload.pipelines.stages import split_after, split_evenly

    module = expr.clone() if isinstance(expr, IRModule) else IRModule.from_expr(expr)
    if params:
        module["main"] = bind_params_by_name(module["main"], params)
    if isinstance(split_conf, Mapping | str):
        raise BatonError(f"split_conf is a list of cuts or a number of stages, not {split_conf!r}")
    if isinstance(split_conf, Sequence):
        return Stages(split_after(module, split_conf))
    return Stages(split_evenly(module, split_conf))
