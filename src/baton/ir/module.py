"""A program: named functions and data types."""

from __future__ import annotations

import sys
from collections.abc import Callable, ItemsView, Iterator, Mapping
from typing import Any

from baton.base.errors import ArgumentError, BatonError, UnsupportedError
from baton.ir.adt import Constructor, TypeData
from baton.ir.expr import Expr, GlobalVar
from baton.ir.functional import Function
from baton.ir.node import DictAttrs, Serializable
from baton.ir.rewrite import substitute
from baton.ir.traversal import free_type_vars, free_vars
from baton.ir.types import GlobalTypeVar
from baton.runtime.origin import Origin


class _Items(ItemsView[Any, Any]):
    def __getitem__(self, position: Any) -> Any:
        return list(self)[position]


class _Table(dict[Any, Any]):
    """Relay programs pick from `items()` by position."""

    def items(self) -> Any:
        return _Items(self)


class IRModule(Serializable):
    """A mutable table of immutable definitions. Execution starts at the function `main`."""

    def __init__(
        self,
        functions: Mapping[Any, Function] | None = None,
        type_definitions: Mapping[Any, TypeData] | None = None,
        attrs: Mapping[str, Any] | None = None,
        global_infos: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(functions, Mapping | None):
            kind = type(functions).__name__
            raise ArgumentError(f"IRModule takes a dict of functions, not a {kind}; IRModule.from_expr takes one alone")
        if global_infos:
            raise UnsupportedError("global_infos belong to Relax programs, which Baton does not take")
        self.functions: dict[GlobalVar, Function] = _Table()
        self.type_definitions: dict[GlobalTypeVar, TypeData] = _Table()
        self.attrs = DictAttrs(attrs)
        self.origin: Origin | None = None  # Only for as long as the module is just what was imported.
        self._globals: dict[str, GlobalVar] = {}
        self._types: dict[str, GlobalTypeVar] = {}
        definitions: list[tuple[Any, Any]] = [*(type_definitions or {}).items(), *(functions or {}).items()]
        for name, definition in definitions:
            self[name] = definition

    @staticmethod
    def from_expr(
        expr: Expr, functions: Mapping[Any, Function] | None = None, type_defs: Mapping[Any, TypeData] | None = None
    ) -> IRModule:
        """A module whose `main` is `expr`, or a function of its free variables that returns it."""
        module = IRModule(functions, type_defs)
        module["main"] = expr
        return module

    def __setitem__(self, name: str | GlobalVar | GlobalTypeVar, definition: Expr | TypeData) -> None:
        """An expression that is not a function becomes a function of its free variables."""
        self.origin = None
        if hasattr(definition, "astuple"):
            definition = definition.astuple()
        if isinstance(definition, GlobalVar):
            definition = self[definition]
        elif isinstance(definition, Expr) and not isinstance(definition, Function):
            definition = Function(free_vars(definition), definition, None, free_type_vars(definition))
        if isinstance(definition, TypeData) and not isinstance(name, GlobalVar):
            header = definition.header if isinstance(name, str) else name
            self.type_definitions[_claim(self._types, header)] = definition
        elif isinstance(definition, Function) and not isinstance(name, GlobalTypeVar):
            global_var = self._globals.get(name) or GlobalVar(name) if isinstance(name, str) else name
            self.functions[_claim(self._globals, global_var)] = definition
        else:
            raise BatonError(
                f"a module holds functions and data types, so {name} cannot be a {type(definition).__name__}"
            )

    def __getitem__(self, name: str | GlobalVar | GlobalTypeVar) -> Any:
        key = self.get_global_var(name) if isinstance(name, str) else name
        table: Mapping[Any, Any] = self.type_definitions if isinstance(key, GlobalTypeVar) else self.functions
        if key not in table:
            raise BatonError(f"the module does not define {key}")
        return table[key]

    def __iter__(self) -> Iterator[GlobalVar]:
        return iter(self.functions)

    def __delitem__(self, name: str | GlobalVar) -> None:
        del self.functions[
            self._globals.pop(self.get_global_var(name if isinstance(name, str) else name.name_hint).name_hint)
        ]

    def update(self, other: IRModule | Mapping[Any, Function]) -> None:
        """Take over the definitions of `other`. A function whose name is taken replaces the one that had it."""
        source = other if isinstance(other, IRModule) else IRModule(other)
        for header, data in source.type_definitions.items():
            self[header] = data
        ours = {name: self._globals.get(name.name_hint, name) for name in source.functions}
        for name, function in list(source.functions.items()):
            self[ours[name]] = substitute(function, ours)

    def import_from_std(self, file_to_import: str) -> None:
        """Add the definitions in "prelude.rly", "nat.rly" or "gradient.rly", unless the module has them."""
        from baton.ir.standard import import_standard

        import_standard(self, file_to_import)

    def update_func(self, var: GlobalVar, func: Function) -> None:
        self[var] = func

    def clone(self) -> IRModule:
        return IRModule(self.functions, self.type_definitions, self.attrs)

    __copy__ = clone

    def functions_items(self) -> list[tuple[GlobalVar, Function]]:
        return sorted(self.functions.items(), key=lambda item: item[0].name_hint)

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def with_attr(self, attr_key: str, attr_value: Any) -> IRModule:
        return self.with_attrs({attr_key: attr_value})

    def with_attrs(self, attr_map: Mapping[str, Any]) -> IRModule:
        return IRModule(self.functions, self.type_definitions, {**self.attrs, **attr_map})

    def without_attr(self, attr_key: str) -> IRModule:
        return IRModule(self.functions, self.type_definitions, {k: v for k, v in self.attrs.items() if k != attr_key})

    def get_type(self, name: str) -> tuple[Any, ...]:
        """The name of a data type, and then its constructors."""
        header = self.get_global_type_var(name)
        return header, *self.type_definitions[header].constructors

    def get_constructor(self, tag: int) -> Constructor:
        for data in self.type_definitions.values():
            for constructor in data.constructors:
                if constructor.tag == tag:
                    return constructor
        raise BatonError(f"the module has no constructor with the tag {tag}")

    def __contains__(self, name: object) -> bool:
        return name in self._globals or name in self.functions or name in self.type_definitions

    def get_global_var(self, name: str) -> GlobalVar:
        if name not in self._globals:
            raise BatonError(f"the module has no function named {name!r}; it has {', '.join(self._globals) or 'none'}")
        return self._globals[name]

    def get_global_type_var(self, name: str) -> GlobalTypeVar:
        if name not in self._types:
            raise BatonError(f"the module has no type named {name!r}; it has {', '.join(self._types) or 'none'}")
        return self._types[name]

    def get_global_vars(self) -> list[GlobalVar]:
        return list(self.functions)

    def get_global_type_vars(self) -> list[GlobalTypeVar]:
        return list(self.type_definitions)

    def map_functions(self, change: Callable[[Function], Function]) -> IRModule:
        """A new module with `change` applied to each function; this one, if that changes nothing."""
        functions = {name: change(function) for name, function in self.functions.items()}
        return self if functions == self.functions else IRModule(functions, self.type_definitions, self.attrs)

    def script(self, **options: object) -> str:
        """Relay text. TVMScript, which the options are for, has no form for Relay."""
        return self.astext(show_meta_data=False)

    def show(self, *args: object, **options: object) -> None:
        sys.stdout.write(f"{self.script()}\n")

    def __str__(self) -> str:
        from baton.ir.printer import to_text

        return to_text(self)

    def __repr__(self) -> str:
        return str(self)


def _claim(names: dict[str, Any], variable: Any) -> Any:
    if names.setdefault(variable.name_hint, variable) is not variable:
        raise BatonError(f"the module already has a different definition named {variable.name_hint!r}")
    return variable
