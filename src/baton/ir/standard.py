"""The files of Relay's standard library, which are in `std/`."""

from importlib.resources import files

from baton.base.errors import BatonError
from baton.ir.infer import infer_types
from baton.ir.module import IRModule
from baton.ir.text.parser import parse_module

_FILES = {"prelude.rly": "foldl", "nat.rly": "nat_add", "gradient.rly": "FromGradCell"}  # Known by these functions.
_NEEDS = {"nat.rly": ["prelude.rly"]}


def import_standard(module: IRModule, name: str) -> None:
    if name == "core.rly":  # All that it declares is the type of a block of memory.
        if all(header.name_hint != "Storage" for header in module.type_definitions):
            module.update(parse_module("extern type Storage", name, IRModule()))
        return
    if name not in _FILES:
        raise BatonError(f"the standard library has no file {name!r}; it has core.rly, {', '.join(_FILES)}")
    for file in [*_NEEDS.get(name, ()), name]:
        if _FILES[file] not in module:
            source = files("baton.ir").joinpath("std", file).read_text("utf-8")
            # The user's own functions stay out of it, since they need not be well typed yet.
            known = _standard_part(module)
            library = infer_types(parse_module(source, file, known))
            if taken := [f.name_hint for f in library.functions if f.name_hint in module and f not in known]:
                raise BatonError(f"{file} defines @{taken[0]}, and so does the module; rename the module's")
            module.update(library)


def _standard_part(module: IRModule) -> IRModule:
    ours = {name: f for name, f in module.functions.items() if str(f.span).startswith(tuple(_FILES))}
    return IRModule(ours, module.type_definitions)
