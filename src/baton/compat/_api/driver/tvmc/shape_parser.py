"""`tvm.driver.tvmc.shape_parser`."""

from typing import Any

from baton.cli.options import parse_shapes


def parse_shape_string(inputs_string: str) -> dict[str, list[Any]]:
    return {name: list(shape) for name, shape in parse_shapes(inputs_string, may_be_open=True).items()}
