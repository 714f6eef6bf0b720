"""The settings that passes run under."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from baton.base.errors import ArgumentError, BatonError, UnsupportedError, suggestion
from baton.ir import Node
from baton.relay.transform.instrument import PassInstrument

_OPTIONS = {
    "baton.exact": "IntImm",
    "baton.precision": "runtime.String",
    "relay.ToMixedPrecision.keep_orig_output_dtype": "IntImm",
    "relay.FuseOps.max_depth": "IntImm",
}
# Options that tuned TVM's own lowering. They are accepted, so that programs which set them run.
_INERT = (
    "tir.",
    "relay.backend.",
    "relay.ext.",
    "relay.FuseOps.",
    "relay.fallback_device_type",
    "relay.remove_",
    "ir.",
    "testing.",
)


class PassContext(Node):
    """Inside `with`, a `Sequential` runs the passes up to `opt_level`, plus the required and minus the disabled."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[PassInstrument] | None = None,
        config: Mapping[str, Any] | None = None,
        trace: object = None,
    ) -> None:
        if not hasattr(opt_level, "__index__"):
            raise ArgumentError(f"opt_level must be a whole number, not {opt_level!r}")
        if trace is not None:
            raise UnsupportedError("passes are not traced; give PassContext a pass_instrument in `instruments`")
        self.opt_level = opt_level
        self.config: dict[str, Any] = dict(config or {})
        self.required_pass, self.disabled_pass = _names(required_pass), _names(disabled_pass)
        self.instruments = list(instruments or ())
        for instrument in self.instruments:
            if isinstance(instrument, type):
                raise ArgumentError(f"instruments are instances, such as {instrument.__name__}(), not classes")
        for name in self.config:
            if name not in _OPTIONS and not name.startswith(_INERT):
                raise BatonError(f"there is no pass option named {name!r}{suggestion(name, _OPTIONS, 0)}")

    @staticmethod
    def current() -> PassContext:
        if not _contexts.get():
            _contexts.set((PassContext(),))
        return _contexts.get()[-1]

    @staticmethod
    def list_configs() -> dict[str, dict[str, str]]:
        return {name: {"type": kind} for name, kind in _OPTIONS.items()}

    def enables(self, name: str, opt_level: int) -> bool:
        return name not in self.disabled_pass and (name in self.required_pass or opt_level <= self.opt_level)

    def override_instruments(self, instruments: Iterable[PassInstrument] | None) -> None:
        self._stop_instruments()
        self.instruments = list(instruments or ())
        self._start_instruments()

    def __enter__(self) -> PassContext:
        self._start_instruments()
        _contexts.set((*_contexts.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _contexts.set(_contexts.get()[:-1])
        self._stop_instruments()

    def _start_instruments(self) -> None:
        """If one fails, those that have started are stopped, and the context is left without any."""
        instruments, self.instruments = self.instruments, []
        for position, instrument in enumerate(instruments):
            try:
                instrument.enter_pass_ctx()
            except BaseException:
                for started in instruments[:position]:
                    started.exit_pass_ctx()
                raise
        self.instruments = instruments

    def _stop_instruments(self) -> None:
        instruments, self.instruments = self.instruments, []
        for instrument in instruments:
            instrument.exit_pass_ctx()
        self.instruments = instruments


def _names(names: Iterable[str] | None) -> list[str]:
    if isinstance(names, str):
        raise ArgumentError(f"pass names go in a list, such as [{names!r}]")
    return list(names or ())


_contexts: ContextVar[tuple[PassContext, ...]] = ContextVar("contexts", default=())
