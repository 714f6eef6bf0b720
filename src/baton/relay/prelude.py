"""Relay's standard library: lists, options, trees and tensor arrays."""

from collections.abc import Sequence
from typing import Any

from baton.base.dims import Size
from baton.base.errors import BatonError
from baton.ir import Constructor, GlobalTypeVar, GlobalVar, IRModule
from baton.relay.tensor_arrays import StaticTensorArrayOps, TensorArrayOps

__all__ = ["Prelude", "StaticTensorArrayOps", "TensorArrayOps"]

Shape = Sequence[Size]
_OLDER = {"l": "List", "optional": "Option", "tree": "Tree", "add": "nat_add", "double": "nat_double"}
_NATURALS = ("nat", "z", "s", "add", "double")


class Prelude:
    """Adds the library to `mod`. Its functions, types and constructors are attributes: `p.map`, `p.List`, `p.cons`."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = IRModule() if mod is None else mod
        self.load_prelude()

    def load_prelude(self) -> None:
        self.mod.import_from_std("prelude.rly")

    def __getattr__(self, name: str) -> Any:
        if "mod" not in vars(self) or name.startswith("_"):
            raise AttributeError(name)
        if name in _NATURALS or name.startswith("nat_"):
            self.mod.import_from_std("nat.rly")
        cases = [case for data in self.mod.type_definitions.values() for case in data.constructors]
        definitions: list[Any] = [*cases, *self.mod.type_definitions, *self.mod.functions]
        named = {each.name_hint: each for each in definitions}
        for spelling in (_OLDER.get(name, name), name.capitalize()):
            if spelling in named:
                return named[spelling]
        raise AttributeError(f"the prelude has nothing named {name!r}")

    def get_name(self, canonical: str, dtype: str) -> str:
        return TensorArrayOps(self, dtype).get_name(canonical)

    def get_global_var(self, canonical: str, dtype: str) -> GlobalVar:
        return TensorArrayOps(self, dtype).get_global_var(canonical)

    def get_type(self, canonical: str, dtype: str) -> GlobalTypeVar:
        return TensorArrayOps(self, dtype).get_type(canonical)

    def get_tensor_ctor(self, canonical: str, dtype: str) -> Constructor:
        return TensorArrayOps(self, dtype).get_ctor(canonical)

    def get_ctor(self, ty_name: str, canonical: str, dtype: str) -> Constructor:
        return self._of_type(ty_name, self.get_tensor_ctor(canonical, dtype))

    def get_name_static(self, canonical: str, dtype: str, shape: Shape, batch_dim: Size | None = None) -> str:
        return StaticTensorArrayOps(self, dtype, shape, batch_dim).get_name(canonical)

    def get_global_var_static(
        self, canonical: str, dtype: str, shape: Shape, batch_dim: Size | None = None
    ) -> GlobalVar:
        return StaticTensorArrayOps(self, dtype, shape, batch_dim).get_global_var(canonical)

    def get_type_static(self, canonical: str, dtype: str, shape: Shape) -> GlobalTypeVar:
        return StaticTensorArrayOps(self, dtype, shape).get_type(canonical)

    def get_tensor_ctor_static(self, name: str, dtype: str, shape: Shape) -> Constructor:
        return StaticTensorArrayOps(self, dtype, shape).get_ctor(name)

    def get_ctor_static(self, ty_name: str, name: str, dtype: str, shape: Shape) -> Constructor:
        return self._of_type(ty_name, self.get_tensor_ctor_static(name, dtype, shape))

    def _of_type(self, ty_name: str, constructor: Constructor) -> Constructor:
        if ty_name not in ("tensor_t", constructor.belong_to.name_hint):
            raise BatonError(f"{constructor.name_hint} is a constructor of {constructor.belong_to}, not of {ty_name}")
        return constructor
