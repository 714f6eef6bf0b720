"""The rules that an operator may define, and the checks that type rules share."""

from collections.abc import Collection, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Self

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Attrs, Call, Expr, Op, TensorType, Tuple, TupleGetItem, TupleType, loops, te

if TYPE_CHECKING:
    from baton.ops.relayout import Relayout

NUMBERS = dtypes.FLOATS + dtypes.INTEGERS
Gradients = Sequence[Expr | Sequence[Expr | None] | None]  # One for each input. None stands for zeros.


class Alignment(Enum):
    """Which inputs of an operator change their layout together."""

    FIRST = "the first input, or all its fields"
    BROADCAST = "all, lined up from the last axis"
    ALIKE = "all, if they arrive in one layout: only the shape of the later ones is read, which is not worth a copy"


class Operator(Attrs):
    """Besides `infer`, an operator has either `expand`, or `reference` with `compute` or a template in `kernels`."""

    alignment: ClassVar[Alignment] = Alignment.FIRST

    @property
    def label(self) -> str:
        """What profiles and reports call it."""
        return self.op.name

    def expand(self, *args: Any, **kwargs: Any) -> Expr | None:
        """The same computation in terms of other operators, given the input expressions."""
        return None

    def compute(self, *args: Any, **kwargs: Any) -> te.Tensor:
        """The result as a tensor expression, given the inputs as `te.Tensor`."""
        raise NotImplementedError

    def reference(self, *args: Any, **kwargs: Any) -> Array:
        """The result in NumPy. The caller converts it to the result's element type, so it may be wider."""
        raise NotImplementedError

    def decompose(self, *args: Any, **kwargs: Any) -> Expr | None:
        """The same computation in operators that are differentiated in its place. None leaves it to `gradient`."""
        return self.expand(*args)

    def gradient(self, *args: Any, **kwargs: Any) -> Gradients | None:
        """The gradients of the inputs, given them, the result as `out`, and the result's gradient as `grad`.

        The caller converts each to its input's element type, and sums it over the axes that were broadcast.
        """
        return None

    def on_sizes(self, *args: Any, **kwargs: Any) -> Array | None:
        """`reference` for object arrays of `dims.Size`, if the result can be told."""
        return None

    def flops(self, result: TensorType, *args: Any, **kwargs: Any) -> Size:
        """The arithmetic of the textbook algorithm, given the result's type and the inputs'."""
        return 0

    def with_layout(self, move: "Relayout") -> Self | None:
        """The operator that does to data in the new layout what this one does in the old. It may raise OpError."""
        return None

    def result_relayout(self, move: "Relayout") -> "Relayout":
        """How the result of `with_layout` differs from this operator's."""
        return move

    def layouts(self) -> tuple[str, ...]:
        """What the attributes say of the layout of each input, and last of the result's; "" where they say nothing."""
        fields, count = vars(self), len(self.inputs)
        data = fields.get("data_layout") or fields.get("layout", "")
        return (*[data, fields.get("kernel_layout", ""), *[""] * count][:count], fields.get("out_layout") or data)


class AnyLayout(Operator):
    """An operator that finds its axes by the attribute `layout`, and works as well in one as in another."""

    def with_layout(self, move: "Relayout") -> Self:
        layout = move.named(self["layout"]).new.name
        return self.replace(**{name: layout for name in ("layout", "out_layout") if vars(self).get(name)})


class Movement(Operator):
    """An operator that moves elements without looking at them."""

    def on_sizes(self, *args: Any) -> Array | None:
        return self.reference(*args)


def build(name: str, *args: Any, **attributes: Any) -> Expr:
    """A call of an operator by its name, for a gradient that needs one from a family that builds on its own."""
    return Op.get(name).build(*args, **attributes)


def flops_of(call: Call) -> Size:
    flops: Size = call.attrs.flops(call.checked_type, *call.type_args)
    return flops


def as_type(value: Expr, dtype: str) -> Expr:
    """`value` with that element type. Half precision need not round it: for a cast of the model's own, use `astype`."""
    if value.tensor_type.dtype == dtype:
        return value
    return build("baton.implicit_cast", value, dtype=dtype) if dtype in dtypes.HALVES else value.astype(dtype)


def cast_to(value: Expr, like: Expr) -> Expr:
    return as_type(value, like.tensor_type.dtype)


def type_of(tensor: te.Tensor | Array) -> TensorType:
    return TensorType(tensor.shape, tensor.dtype if tensor.dtype != object else "int64")


def tensor_types(data: TupleType) -> list[TensorType]:
    """The fields of an input that is a tuple of tensors."""
    parts = [part for part in data.fields if isinstance(part, TensorType)]
    if not parts or len(parts) != len(data.fields):
        raise OpError("data must be a tuple of one or more tensors")
    return parts


def fields_of(data: Expr) -> list[Expr]:
    if isinstance(data, Tuple):
        return list(data.fields)
    return [TupleGetItem(data, number) for number in range(len(data.checked_type.children))]


def leaves_of(value: Expr) -> list[Expr]:
    """The tensors of a value, however its tuples are nested."""
    if isinstance(value.checked_type, TupleType):
        return [leaf for field in fields_of(value) for leaf in leaves_of(field)]
    return [value]


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        fix = f"pass an axis from {-rank} to {rank - 1}" if rank else ""
        raise OpError(f"axis {axis} is out of range for rank {rank}", fix)
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    result = tuple(axis_of(axis, rank) for axis in axes)
    if len(set(result)) != len(result):
        raise OpError(f"the axes {list(axes)} name one axis twice")
    return result


def as_tuple(value: Any, length: int = 1) -> Any:
    """An attribute that may be given as one value for all axes."""
    if value is None:
        return None
    values = value if isinstance(value, tuple) else (value,)
    return values * length if len(values) == 1 else values


def replaced(items: Sequence[Any], position: int, value: Any) -> tuple[Any, ...]:
    return (*items[:position], value, *items[position + 1 :])


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def common_dtype(*types: TensorType, accepted: Collection[str] = dtypes.ALL) -> str:
    dtype = types[0].dtype
    if other := next((t.dtype for t in types if t.dtype != dtype), None):
        raise OpError(f"the inputs have different element types, {dtype} and {other}", fix="cast one to the other")
    if dtype not in accepted:
        raise OpError(f"it does not take {dtype} values", fix=f"cast to one of {', '.join(accepted)}")
    return dtype


def require_shape(name: str, type_: TensorType, shape: Sequence[Size]) -> None:
    if type_.rank != len(shape) or not all(map(dims.same, type_.shape, shape)):
        raise OpError(f"{name} has shape {dims.format_shape(type_.shape)}, and should have {dims.format_shape(shape)}")


def require_rank(name: str, type_: TensorType, least: int, *, exactly: bool = False) -> None:
    if type_.rank < least or (exactly and type_.rank != least):
        raise OpError(
            f"{name} has shape {dims.format_shape(type_.shape)}, and needs {'' if exactly else 'at least '}{least} axes"
        )


def require_scalars(**inputs: TensorType) -> None:
    for name, type_ in inputs.items():
        if not dims.same(type_.size, 1):
            raise OpError(f"{name} has shape {dims.format_shape(type_.shape)}, and should be one number")


def require_positions(dtype: str, count: Size) -> None:
    """That `dtype` can number so many elements."""
    require_choice("dtype", dtype, ["int32", "int64"])
    if dtype == "int32" and not dims.at_least(2**31, count):
        raise OpError(f"int32 cannot number {count} elements", fix="pass int64 as dtype")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise OpError(f"unknown {name} {value!r}", fix=f"pass one of {', '.join(filter(None, choices))}")


def read_broadcast(tensor: te.Tensor, to: Sequence[Size], indices: Sequence[Size]) -> loops.Expr:
    return tensor[dims.broadcast_indices(tensor.shape, to, indices)]


def widened(value: loops.Expr) -> loops.Expr:
    return value.astype(dtypes.accumulator(value.dtype))
