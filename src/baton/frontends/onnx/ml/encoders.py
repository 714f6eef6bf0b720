"""Converters that look up categories, which may be strings."""

from typing import Any

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import FormatError, OpError
from baton.frontends.onnx.ml.scores import ML, Floats, Strings
from baton.frontends.onnx.registry import Ints, Node, converts
from baton.frontends.onnx.values import Text, Value, tensor
from baton.ir import Constant, Expr, const
from baton.ops import unary
from baton.ops.binary import Equal, LogicalAnd, LogicalOr, Where
from baton.ops.indexing import Take
from baton.ops.ordering import SearchSorted
from baton.ops.reduction import All, AnyTrue
from baton.ops.shape import reshape

_UNUSED = "_Unused"


def _comparable(node: Node, x: Value, keys: Array) -> tuple[Expr, Array]:
    """Both in numbers of one type."""
    if not keys.size or isinstance(x, Text) != (keys.dtype == object):
        raise OpError(f"its input holds {'strings' if isinstance(x, Text) else 'numbers'}, and it lists none")
    if isinstance(x, Text):
        return x.codes, node.vocabulary.encode(keys)
    return tensor(x, "input").astype(keys.dtype.name), keys


def _looked_up(node: Node, x: Value, keys: Array, values: Array, default: Any) -> Value:
    """NaN is a key like any other."""
    if len(keys) != len(values):
        raise FormatError(f"it has {len(keys)} keys and {len(values)} values")
    wanted, keys = _comparable(node, x, keys)
    keys, firsts = np.unique(keys, return_index=True)
    table = np.append(values[firsts], np.array([default], values.dtype))
    place = SearchSorted()(Constant(keys), wanted)
    found = Take(0)(Constant(keys), place)
    is_found = Equal()(found, wanted)
    if np.isnan(keys[-1]):
        is_found = LogicalOr()(is_found, LogicalAnd()(unary.IsNan()(found), unary.IsNan()(wanted)))
    place = Where()(is_found, place, const(len(keys), "int32"))
    if values.dtype == object:
        return Text(Take(0)(Constant(node.vocabulary.encode(table)), place))
    return Take(0)(Constant(table), place)


def _listed(stored: Array | None, strings: Strings, ints: Ints, floats: Floats = ()) -> Array:
    if stored is not None:
        return stored.ravel()
    return np.array(strings or ints or floats, object if strings else np.int64 if ints else np.float32)


@converts("CategoryMapper", domain=ML, containers=True)
def category_mapper(
    node: Node,
    x: Value,
    *,
    cats_strings: Strings = (),
    cats_int64s: Ints = (),
    default_int64: int = -1,
    default_string: str = _UNUSED,
) -> Value:
    strings, ints = np.array(cats_strings, object), np.array(cats_int64s, np.int64)
    if isinstance(x, Text):
        return _looked_up(node, x, strings, ints, default_int64)
    return _looked_up(node, x, ints, strings, default_string)


@converts("LabelEncoder", domain=ML, containers=True)
def label_numbers(
    node: Node, x: Value, *, classes_strings: Strings = (), default_int64: int = -1, default_string: str = _UNUSED
) -> Value:
    numbers = tuple(range(len(classes_strings)))
    return category_mapper(
        node,
        x,
        cats_strings=classes_strings,
        cats_int64s=numbers,
        default_int64=default_int64,
        default_string=default_string,
    )


@converts("LabelEncoder", since=2, domain=ML, containers=True)
def label_encoder(
    node: Node,
    x: Value,
    *,
    keys_tensor: Array | None = None,
    keys_strings: Strings = (),
    keys_int64s: Ints = (),
    keys_floats: Floats = (),
    values_tensor: Array | None = None,
    values_strings: Strings = (),
    values_int64s: Ints = (),
    values_floats: Floats = (),
    default_tensor: Array | None = None,
    default_string: str = _UNUSED,
    default_int64: int = -1,
    default_float: float = -0.0,
) -> Value:
    keys = _listed(keys_tensor, keys_strings, keys_int64s, keys_floats)
    values = _listed(values_tensor, values_strings, values_int64s, values_floats)
    default = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    return _looked_up(node, x, keys, values, default if default_tensor is None else default_tensor.item())


@converts("OneHotEncoder", domain=ML, containers=True)
def one_hot_encoder(
    node: Node, x: Value, *, cats_strings: Strings = (), cats_int64s: Ints = (), zeros: int = 1
) -> Expr:
    codes, categories = _comparable(node, x, _listed(None, cats_strings, cats_int64s))
    hot = Equal()(reshape(codes, (*codes.tensor_type.shape, 1)), Constant(categories))
    if not zeros:
        is_known = All()(AnyTrue((-1,))(hot))
        node.naming.require(is_known, f"the encoder {node.label!r} is given a category that it does not know")
    return hot.astype("float32")
