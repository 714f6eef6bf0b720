"""Which template, if any, builds the loops of a call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from baton.base.dims import Size
from baton.compiler.kernels.work import Halo, Work
from baton.ir import Call

# Takes the kernel, the attributes, the sink for the result, and the input tensors. It yields its work, phase by phase,
# or else writes its own loops.
Build = Callable[..., Iterator[Work] | None]
Function = TypeVar("Function", bound=Build)


@dataclass(frozen=True)
class Rowwise:
    """Says that a template has one phase and no batch, and that its rows are those of its result, in order."""

    rows: Size  # Each is one or more of the result's rows along its last axis.
    is_local: bool  # Whether a row needs just the same row of the first input, so that it can follow another template.
    weight_bytes: int = 0  # What each range of rows reads besides.
    halo: Halo | None = None  # If its rows are lines, and it reads its first input where that lies.


@dataclass(frozen=True)
class Template:
    definition: type
    build: Build
    when: Callable[[Call], bool]
    rowwise: Callable[[Call], Rowwise | None]
    scalar: bool
    preferred: bool


_TEMPLATES: list[Template] = []


def template(
    definition: type,
    when: Callable[[Call], bool] = lambda call: True,
    *,
    rowwise: Callable[[Call], Rowwise | None] = lambda call: None,
    scalar: bool = False,
    preferred: bool = False,
) -> Callable[[Function], Function]:
    """A `scalar` template comes first on a scalar target, and last on any other. Then comes a `preferred` one."""

    def register(build: Any) -> Any:
        _TEMPLATES.append(Template(definition, build, when, rowwise, scalar, preferred))
        return build

    return register


def template_for(call: Call, scalar: bool = False) -> Template | None:
    fitting = [each for each in _TEMPLATES if isinstance(call.attrs, each.definition) and each.when(call)]
    return min(fitting, key=lambda each: (each.scalar != scalar, not each.preferred), default=None)
