"""The settings as a context, and the entry points. The algorithm is in `baton.relay.quantize.symmetric`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import fields
from typing import Any

from baton.base.errors import suggestion, warn
from baton.ir import IRModule
from baton.relay import transform
from baton.relay.backend.binding import bind_params_by_name
from baton.relay.backend.preparation import as_module
from baton.relay.quantize import symmetric
from baton.relay.quantize.symmetric import Kind as QAnnotateKind

__all__ = ["QAnnotateKind", "QConfig", "current_qconfig", "prerequisite_optimize", "qconfig", "quantize"]

_scopes: ContextVar[tuple[QConfig, ...]] = ContextVar("qconfig", default=())


class QConfig(symmetric.Settings):
    """Inside `with`, the settings that `quantize` uses. docs/relay.md lists them."""

    def __enter__(self) -> QConfig:
        _scopes.set((*_scopes.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _scopes.set(_scopes.get()[:-1])


def qconfig(**kwargs: Any) -> QConfig:
    """Settings that differ from the defaults in `kwargs`. An unknown one is passed over with a warning."""
    names = [field.name for field in fields(QConfig)]
    for unknown in sorted(kwargs.keys() - {*names}):
        warn(f"qconfig has no setting {unknown}, and ignores it{suggestion(unknown, names)}")
    return QConfig(**{name: value for name, value in kwargs.items() if name in names})


def current_qconfig() -> QConfig:
    return _scopes.get()[-1] if _scopes.get() else QConfig()


def prerequisite_optimize(mod: IRModule, params: Mapping[str, Any] | None = None) -> IRModule:
    """Bind `params` and fold constants. At opt level 3, fold batch norms and turn `nn.bias_add` into `add`."""
    mod = as_module(mod)
    if params:
        mod["main"] = bind_params_by_name(mod["main"], params)
    passes = [
        transform.InferType(),
        transform.SimplifyInference(),
        transform.FoldConstant(),
        transform.FoldScaleAxis(),
        transform.CanonicalizeOps(),
        transform.FoldConstant(),
    ]
    return transform.Sequential(passes)(mod)


def quantize(mod: IRModule, params: Mapping[str, Any] | None = None, dataset: Iterable[Any] | None = None) -> IRModule:
    """A module that takes and gives the same floats, and computes its layers in integers, by `current_qconfig()`.

    `dataset` yields input dicts, for the calibrating modes. It is read once.
    """
    config, fold = current_qconfig(), transform.FoldConstant()
    mod = fold(symmetric.quantize_layers(fold(prerequisite_optimize(mod, params)), config, dataset))
    if config.partition_conversions == "disabled":
        return mod
    integers = {config.dtype_input, config.dtype_weight, config.dtype_activation}
    return symmetric.partition_conversions(mod, integers, fully_integral=config.partition_conversions != "enabled")
