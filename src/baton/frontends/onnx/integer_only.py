"""A QDQ file that Baton wrote from an integer-only model. Its metadata says so, and gives the scales."""

import json

from baton import ir
from baton.base.errors import FormatError
from baton.compiler.passes.fold_constants import fold_program
from baton.compiler.passes.integers import in_integers
from baton.ir.scales import INTEGER_ONLY, SCALES, Scales, read_scale, with_scales


def in_integers_again(main: ir.Function, metadata: str, source: str) -> ir.Function:
    """Floats that someone has added to the file since then stay floats."""
    try:
        scales = Scales(*(dict(map(read_scale, json.loads(metadata)[key])) for key in SCALES))
    except (ValueError, LookupError, TypeError, FormatError) as error:
        raise FormatError(f"{source} is damaged: its metadata {INTEGER_ONLY!r} does not list the scales") from error
    body = in_integers(fold_program(main.body), lambda call: True)
    return with_scales(main.with_body(body), scales).with_attr(INTEGER_ONLY, True)
