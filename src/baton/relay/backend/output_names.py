"""What the AOT executor calls a model's outputs, which firmware spells out.

TVM's importers drop a model's names for its outputs, but for TFLite's, which makes them fit for C. Baton's keep them,
so a module also notes which names came from an importer. Those that a program gives `main` itself always hold.
"""

from baton import ir
from baton.export.c import names
from baton.ir.signature import OUTPUT_NAMES
from baton.ir.state import STATE

_NUMBERED, _MANGLED = "numbered_outputs", "mangled_outputs"


def imported(module: ir.IRModule, keeps_names: bool = False) -> ir.IRModule:
    """Mark `module` as fresh from an importer."""
    if OUTPUT_NAMES in (main := module["main"]).attrs:
        origin = module.origin
        module["main"] = main.with_attr(_MANGLED if keeps_names else _NUMBERED, main.attrs[OUTPUT_NAMES])
        module.origin = origin
    return module


def output_names(main: ir.Function, count: int) -> list[str]:
    """In the header, and in the results of a test."""
    return _own(main) or (["output"] if count == 1 else [f"output{n}" for n in range(count)])


def listed_names(main: ir.Function, count: int) -> list[str]:
    """In `metadata.json`, where the field of a tuple has a number even if it is the only one."""
    is_tuple = isinstance(main.body.checked_type, ir.TupleType) and STATE not in main.attrs
    return ["output0"] if count == 1 and is_tuple and not _own(main) else output_names(main, count)


def _own(main: ir.Function) -> list[str]:
    given, kept = main.attrs.get(OUTPUT_NAMES, ()), {entry[1] for entry in main.attrs.get(STATE, ())}
    own = [name for name in given if name not in kept]
    if given == main.attrs.get(_NUMBERED):
        return []
    return names.members(own) if given == main.attrs.get(_MANGLED) else own
