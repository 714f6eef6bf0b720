"""Choosing operators' layouts by the user's table, or by the user's rules."""

from collections.abc import Callable, Mapping, Sequence

from baton import te
from baton.base.errors import BatonError, OpError
from baton.ir import Call, Expr
from baton.ops.base import Operator
from baton.ops.convolution import Conv2D, Conv2DNCHWc
from baton.ops.layouts import Layout, convertible
from baton.ops.qnn.products import QuantizedConv2D
from baton.ops.relayout import Relayout
from baton.relay.passes.change_layouts import change_layouts, tensors_of
from baton.relay.passes.legalize import answer_of_rule


def _ask(call: Call, attr_name: str, last_argument: object) -> Expr | None:
    types = [tensor.tensor_type for tensor in tensors_of(call.args)]
    placeholders = [te.placeholder(type_.shape, type_.dtype) for type_ in types]
    answer = call.attrs.op.get_attr(attr_name)(call.attrs, list(call.args), placeholders, last_argument)
    return answer_of_rule(answer, call.attrs.op, attr_name)


def alter_layouts(root: Expr) -> Expr:
    def choose(call: Call) -> Expr | None:
        name = "FTVMAlterOpLayout"
        return _ask(call, name, call.checked_type) if call.attrs.op.has_attr(name) else None

    return change_layouts(root, choose, is_final=False)


def convert_layouts(root: Expr, desired: Mapping[str, Sequence[str]], is_exempt: Callable[[Call], bool]) -> Expr:
    """`desired` has the layout of an operator's data, and then that of its kernel."""

    def choose(call: Call) -> Expr | None:
        op = call.attrs.op
        if op.name not in desired:
            return None
        if op.has_attr("FTVMConvertOpLayout"):
            return _ask(call, "FTVMConvertOpLayout", list(desired[op.name]))
        if not call.attrs.layouts()[0] or is_exempt(call):
            return None
        try:
            return _converted(call, *desired[op.name][:2])
        except OpError as error:
            raise BatonError(f"{op.name} cannot take the layouts {list(desired[op.name])}: {error}") from None

    return change_layouts(root, choose, is_final=True)


def _converted(call: Call, data: str, kernel: str = "default") -> Call | None:
    """None if the blocks do not divide the axes, as with the three channels of an image."""
    attrs: Operator = call.attrs
    fields = vars(attrs)
    if "kernel_layout" not in fields:
        changes = dict.fromkeys({"layout", "data_layout", "out_layout"} & {*fields}, data)
    else:
        changes = {"data_layout": data, "kernel_layout": _usual_kernel(call, data) if kernel == "default" else kernel}
        if fields.get("out_layout") == fields["data_layout"]:
            changes["out_layout"] = data
    converted = attrs.replace(**changes)
    if isinstance(converted, Conv2D) and Layout(data).is_split:
        converted = Conv2DNCHWc.adopt(converted)
    for tensor, old, new in zip((*call.args, call), attrs.layouts(), converted.layouts(), strict=True):
        if old != new and not Relayout(*convertible(old, new), tensor.tensor_type.shape).is_exact:
            return None
    return converted(*call.args)


def _usual_kernel(call: Call, data: str) -> str:
    """The layout that frameworks give the kernel for data in the layout `data`."""
    attrs = call.attrs
    letters, channels_first = Layout(data).letters, type(attrs).kernel_layout
    if "G" in attrs.kernel_layout or "I" not in channels_first:
        return str(attrs.kernel_layout)
    if letters.startswith("NC"):
        return str(channels_first)
    channels = Layout(attrs.data_layout).sizes(call.args[0].tensor_type.shape)["C"]
    is_depthwise = isinstance(attrs, Conv2D | QuantizedConv2D) and channels == attrs.groups > 1
    order = "OI" if is_depthwise or letters == "HWNC" else "IO"
    return "".join([*(x for x in channels_first if x not in order), *(x for x in order if x in channels_first)])
