"""The nodes of a graph. They are immutable and equal only to themselves, so a graph may share them freely.

A node works out its type as it is built, where its children decide it; `infer_types` finds the rest. Building an
ill-typed node is not an error: asking for its type is.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from baton.base import dtypes
from baton.base.dims import Size, immediate
from baton.base.dtypes import Array
from baton.base.errors import ArgumentError, BatonError, TypeCheckError, suggestion
from baton.ir import span as spans
from baton.ir.node import Node, Serializable
from baton.ir.span import Span
from baton.ir.types import FuncType, TensorType, TupleType, Type
from baton.runtime.ndarray import NDArray, cpu

if TYPE_CHECKING:
    from baton.ir.operator import Attrs, Fusion

_ARITHMETIC = ("add", "subtract", "multiply", "divide")


class Expr(Serializable):
    span: Span | None
    known_type: Type | None  # `checked_type`, or None while that is unknown.
    virtual_device_: Any = cpu()  # Relay programs assign it. It is only a note, since everything runs on the CPU.

    def _build(self, span: Span | None, **fields: Any) -> None:
        vars(self).update(fields, span=span or spans.current.get(), known_type=None)
        if all(child.known_type is not None for child in self.children):
            with suppress(Exception):  # `checked_type` raises it. A user's own type rule may raise anything.
                self.remember_type(self._derive_type())

    def _derive_type(self) -> Type | None:
        """The type that follows from the children's, which are all known."""
        return None

    def remember_type(self, type_: Type | None) -> None:
        vars(self)["known_type"] = type_

    def __setattr__(self, name: str, value: object) -> None:
        if name != "virtual_device_":
            raise AttributeError(f"{type(self).__name__} nodes are immutable")
        vars(self)[name] = value

    @property
    def _checked_type_(self) -> Type | None:
        return self.known_type

    @property
    def checked_type(self) -> Type:
        if self.known_type is None:
            from baton.ir.infer import explain_missing_type

            raise explain_missing_type(self)
        return self.known_type

    @property
    def tensor_type(self) -> TensorType:
        if not isinstance(type_ := self.checked_type, TensorType):
            raise TypeCheckError(f"expected a tensor, and found a value of type {type_}")
        return type_

    @property
    def children(self) -> Sequence[Expr]:
        """The nodes directly below, in order of evaluation, with any variables that this one binds."""
        return ()

    def with_children(self, children: Sequence[Expr]) -> Expr:
        """This node over other children; the node itself if they are the same."""
        old = self.children
        if all(map(operator.is_, old, children)):
            return self
        node = self._rebuild(children)
        if node.known_type is None and all(a.known_type == b.known_type for a, b in zip(old, children, strict=True)):
            node.remember_type(self.known_type)
        return node

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        raise NotImplementedError

    def __call__(self, *args: Expr) -> Call:
        return Call(self, args)

    def astype(self, dtype: DTypeLike) -> Expr:
        return Op.get("cast").build(self, dtype=dtype)

    def _binary(self, name: str, other: Expr | float, *, reflected: bool = False) -> Expr:
        if isinstance(other, int | float | np.number):
            dtype = self.known_type.dtype if isinstance(self.known_type, TensorType) else None
            with np.errstate(invalid="ignore", over="ignore"):
                number, other = other, const(other, dtype)
            if dtype in dtypes.HALVES and name in _ARITHMETIC and float(other.value) != number:
                other = Op.get("baton.implicit_cast").build(const(number, "float32"), dtype=dtype)  # Keeps its digits.
            elif dtype and dtype not in dtypes.FLOATS and other.value.item() != number:
                raise TypeCheckError(f"{name}: the tensor is {dtype}, which cannot hold {number}; cast it first")
        return Op.get(name).build(*((other, self) if reflected else (self, other)))

    def __neg__(self) -> Expr:
        return Op.get("negative").build(self)

    def __add__(self, other: Expr | float) -> Expr:
        return self._binary("add", other)

    def __radd__(self, other: float) -> Expr:
        return self._binary("add", other, reflected=True)

    def __sub__(self, other: Expr | float) -> Expr:
        return self._binary("subtract", other)

    def __rsub__(self, other: float) -> Expr:
        return self._binary("subtract", other, reflected=True)

    def __mul__(self, other: Expr | float) -> Expr:
        return self._binary("multiply", other)

    def __rmul__(self, other: float) -> Expr:
        return self._binary("multiply", other, reflected=True)

    def __truediv__(self, other: Expr | float) -> Expr:
        return self._binary("divide", other)

    def __rtruediv__(self, other: float) -> Expr:
        return self._binary("divide", other, reflected=True)

    def __mod__(self, other: Expr | float) -> Expr:
        return self._binary("mod", other)

    def __lt__(self, other: Expr | float) -> Expr:
        return self._binary("less", other)

    def __le__(self, other: Expr | float) -> Expr:
        return self._binary("less_equal", other)

    def __gt__(self, other: Expr | float) -> Expr:
        return self._binary("greater", other)

    def __ge__(self, other: Expr | float) -> Expr:
        return self._binary("greater_equal", other)

    def __str__(self) -> str:
        from baton.ir.printer import to_text

        return to_text(self)

    def __repr__(self) -> str:
        return str(self)


def expressions(values: Iterable[Any], role: str) -> tuple[Any, ...]:
    try:
        each = iter(values)
    except TypeError:
        raise TypeCheckError(f"{role} goes in a list, even if it is the only one") from None
    nodes = tuple(each)
    for node in nodes:
        if not isinstance(node, Expr):
            fix = "index it, or call its astuple()" if hasattr(node, "astuple") else "`const` wraps a value"
            fix = "`Tuple` joins several" if isinstance(node, list | tuple) else fix
            raise TypeCheckError(f"{role} must be an expression, not {type(node).__name__}; {fix}")
    return nodes


class Op(Expr):
    """The registry's one entry for an operator. `operator` makes it from the class that defines the operator."""

    registry: ClassVar[dict[str, Op]] = {}

    name: str
    definition: type[Attrs]
    fusion: Fusion
    build: Callable[..., Expr]  # Takes the inputs and the attributes, as the operator's function in Relay does.
    _extras: dict[str, tuple[int, Any]]  # What users have registered for it, and at which level.

    def __init__(self, name: str, definition: type[Attrs], fusion: Fusion, build: Callable[..., Expr]) -> None:
        self._build(None, name=name, definition=definition, fusion=fusion, build=build, _extras={})

    @staticmethod
    def get(op_name: str) -> Op:
        if not isinstance(op_name, str):
            raise ArgumentError(f"expected the name of an operator, such as 'nn.relu', not {type(op_name).__name__}")
        if op_name not in Op.registry:
            raise BatonError(f"there is no operator named {op_name!r}{suggestion(op_name, Op.registry)}")
        return Op.registry[op_name]

    @staticmethod
    def list_op_names() -> list[str]:
        return list(Op.registry)

    @property
    def num_inputs(self) -> int:
        return len(self.definition.inputs)

    @property
    def description(self) -> str:
        return self.definition.__doc__ or ""

    def get_attr(self, attr_name: str) -> Any:
        """What `set_attr` stored under this name, or None."""
        if attr_name in self._extras:
            return self._extras[attr_name][1]
        return immediate(int(self.fusion)) if attr_name == "TOpPattern" else None

    def has_attr(self, attr_name: str) -> bool:
        return self.get_attr(attr_name) is not None

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10) -> None:
        """Of several values for one name, the one with the highest `plevel` holds; among equals, the latest."""
        if plevel >= self._extras.get(attr_name, (plevel,))[0]:
            self._extras[attr_name] = plevel, value

    def reset_attr(self, attr_name: str) -> None:
        self._extras.pop(attr_name, None)


@dataclass(frozen=True, eq=False)
class Id(Node):
    """What makes a variable the same one after inference has given it an annotation."""

    name_hint: str


class Var(Expr):
    name_hint: str
    type_annotation: Type | None
    vid: Id

    def __init__(self, name_hint: str | Id, type_annotation: Type | None = None, span: Span | None = None) -> None:
        vid = name_hint if isinstance(name_hint, Id) else Id(name_hint)
        if not isinstance(vid.name_hint, str):
            raise TypeCheckError(f"the name of a variable must be a string, not {name_hint!r}")
        if not isinstance(type_annotation, Type | None):
            raise TypeCheckError(f"the annotation of %{vid.name_hint} must be a type, not {type_annotation!r}")
        self._build(span, name_hint=vid.name_hint, vid=vid, type_annotation=type_annotation)

    def _derive_type(self) -> Type | None:
        return self.type_annotation if self.type_annotation and self.type_annotation.is_complete else None


class GlobalVar(Expr):
    """The name of a function in a module. Its type is the one that inference last gave it."""

    name_hint: str

    def __init__(self, name_hint: str, type_annot: Type | None = None) -> None:
        self._build(None, name_hint=name_hint)
        self.remember_type(type_annot)


class Constant(Expr):
    __match_args__ = ("value",)
    value: Array
    data: NDArray  # The same memory, as Relay programs read it.

    def __init__(self, data: ArrayLike, span: Span | None = None) -> None:
        value = np.asarray(data).view()
        value.flags.writeable = False
        self._build(span, value=value, data=data if isinstance(data, NDArray) else NDArray(value))
        self.remember_type(TensorType(value.shape, value.dtype))


class Call(Expr):
    __match_args__ = ("attrs", "args")
    op: Expr
    args: tuple[Expr, ...]
    attrs: Any  # An instance of the operator's definition, in a call of an operator.
    _type_args: tuple[Type, ...]

    def __init__(
        self,
        op: Expr,
        args: Iterable[Expr],
        attrs: Any = None,
        type_args: Iterable[Type] | None = None,
        span: Span | None = None,
    ) -> None:
        if isinstance(op, Op) and type(attrs) is not op.definition:  # Programs hand one operator's to another.
            attrs = op.definition.adopt(attrs)
        expressions([op], "what is called")
        args = expressions(args, f"an argument of {op.name if isinstance(op, Op) else 'a call'}")
        self._build(span, op=op, args=args, attrs=attrs, _type_args=tuple(type_args or ()))

    @property
    def type_args(self) -> tuple[Type, ...]:
        """For an operator, as in Relay, these are the types of the arguments."""
        if isinstance(self.op, Op):
            return tuple(arg.checked_type for arg in self.args) if self.known_type else ()
        return self._type_args

    @property
    def children(self) -> Sequence[Expr]:
        return self.args if isinstance(self.op, Op) else (self.op, *self.args)

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        if not isinstance(self.op, Op):
            return Call(children[0], children[1:], self.attrs, self._type_args, self.span)
        args = expressions(children, f"an argument of {self.op.name}")
        if self.known_type is None or [x.known_type for x in args] != [x.known_type for x in self.args]:
            return Call(self.op, args, self.attrs, self._type_args, self.span)
        twin = object.__new__(Call)  # The type rule would only say the same again, and is most of what a pass costs.
        vars(twin).update(op=self.op, args=args, attrs=self.attrs, _type_args=self._type_args)
        vars(twin).update(span=self.span or spans.current.get(), known_type=self.known_type)
        return twin

    def _derive_type(self) -> Type | None:
        arg_types = tuple(arg.checked_type for arg in self.args)
        if isinstance(self.op, Op):
            result: Type = self.attrs.check(*arg_types)
            return result
        callee = self.op.checked_type
        # A global's type depends on the module, which a node does not know.
        if isinstance(callee, FuncType) and callee.arg_types == arg_types and not isinstance(self.op, GlobalVar):
            return None if callee.type_params else callee.ret_type
        return None


class Tuple(Expr):
    __match_args__ = ("fields",)
    fields: tuple[Expr, ...]

    def __init__(self, fields: Iterable[Expr], span: Span | None = None) -> None:
        self._build(span, fields=expressions(fields, "a field of a tuple"))

    @property
    def children(self) -> Sequence[Expr]:
        return self.fields

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        return Tuple(children, self.span)

    def _derive_type(self) -> Type | None:
        return TupleType(field.checked_type for field in self.fields)

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)

    def __bool__(self) -> bool:
        return True


class TupleGetItem(Expr):
    __match_args__ = ("tuple_value", "index")
    tuple_value: Expr
    index: int

    def __init__(self, tuple_value: Expr, index: int, span: Span | None = None) -> None:
        self._build(span, tuple_value=expressions([tuple_value], "a tuple")[0], index=operator.index(index))

    @property
    def children(self) -> Sequence[Expr]:
        return (self.tuple_value,)

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        return TupleGetItem(children[0], self.index, self.span)

    def _derive_type(self) -> Type | None:
        whole = self.tuple_value.checked_type
        return (
            whole.fields[self.index] if isinstance(whole, TupleType) and 0 <= self.index < len(whole.fields) else None
        )


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: Iterable[Size] | None = None,
    dtype: DTypeLike = "float32",
    span: Span | None = None,
) -> Var:
    """A variable. Its type is given whole, as the element type of a scalar, or by `shape` and `dtype`."""
    if type_annotation is not None and shape is not None:
        raise TypeCheckError(f"variable {name_hint!r} takes either a type or a shape, not both")
    if shape is not None:
        type_annotation = TensorType(shape, dtype)
    return Var(
        name_hint, TensorType((), type_annotation) if isinstance(type_annotation, str) else type_annotation, span
    )


def const(value: ArrayLike, dtype: DTypeLike | None = None, span: Span | None = None) -> Constant:
    """A constant holding a copy of `value`. As in Relay, 64-bit numbers become 32-bit unless `dtype` says otherwise."""
    if isinstance(value, NDArray) and dtype in (None, value.dtype):
        return Constant(value.numpy(), span)
    try:
        array = np.asarray(value)
    except ValueError:
        raise TypeCheckError("a constant's rows must all have the same length") from None
    if array.dtype.name not in dtypes.ALL:
        raise TypeCheckError(f"a constant holds numbers, not {type(value).__name__}")
    name = (
        dtypes.name_of(dtype)
        if dtype
        else {"int64": "int32", "float64": "float32"}.get(array.dtype.name, array.dtype.name)
    )
    return Constant(array.astype(dtypes.to_numpy(name)), span)
