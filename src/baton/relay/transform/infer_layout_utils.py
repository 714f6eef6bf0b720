"""What a rule that is given to `register_infer_correct_layout` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from baton.ops.layouts import Layout

__all__ = ["InferCorrectLayoutOutput"]


@dataclass(frozen=True)
class InferCorrectLayoutOutput:
    """The layouts in which an operator with `new_attrs` takes its tensors and gives its results; "" is unknown."""

    input_layouts: Sequence[Layout | str]
    output_layouts: Sequence[Layout | str]
    new_attrs: Any
