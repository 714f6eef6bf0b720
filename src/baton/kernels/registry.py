"""Which template, if any, builds the loops of a call."""

from collections.abc import Callable
from typing import Any, TypeVar

from baton.ir import Call

# Takes the kernel, the attributes, the sink for the result, and the input tensors.
Template = Callable[..., None]
Function = TypeVar("Function", bound=Template)

_TEMPLATES: list[tuple[type, Callable[[Call], bool], Template]] = []
_SCALAR_TEMPLATES: list[tuple[type, Callable[[Call], bool], Template]] = []


def template(
    definition: type, when: Callable[[Call], bool] = lambda call: True, *, scalar: bool = False
) -> Callable[[Function], Function]:
    """A `scalar` template comes first on a scalar target, and last on any other."""

    def register(function: Any) -> Any:
        (_SCALAR_TEMPLATES if scalar else _TEMPLATES).append((definition, when, function))
        return function

    return register


def template_for(call: Call, scalar: bool = False) -> Template | None:
    templates = _SCALAR_TEMPLATES + _TEMPLATES if scalar else _TEMPLATES + _SCALAR_TEMPLATES
    return next((build for kind, when, build in templates if isinstance(call.attrs, kind) and when(call)), None)
