"""The instructions for each `loops.Apply`."""

from baton.base import dtypes
from baton.compiler.codegen.llvm.text import Operand, Writer, literal, register_type, suffix, vector_of

# By the kind of the operands: float, signed, unsigned.
_OPCODES = {
    "add": ("fadd", "add", "add"),
    "bounded_add": ("fadd", "add nsw", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
}
_PREDICATES = {
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS = {
    "min": ("", "smin", "umin"),
    "max": ("", "smax", "umax"),
    "abs": ("fabs", "", ""),
    "fma": ("fmuladd", "", ""),
    "round_even": ("rint", "", ""),
    **{name: (name, "", "") for name in ("sqrt", "floor", "ceil", "trunc", "round", "copysign")},
}
_REDUCTIONS = {
    "reduce_add": ("fadd", "add", "add"),
    "reduce_mul": ("fmul", "mul", "mul"),
    "reduce_min": ("fminimum", "smin", "umin"),
    "reduce_max": ("fmaximum", "smax", "umax"),
    "reduce_and": ("", "and", "and"),
    "reduce_or": ("", "or", "or"),
}


def _kind(dtype: str) -> int:
    return 0 if dtype in dtypes.FLOATS else 1 if dtype in dtypes.SIGNED else 2


def compute(w: Writer, operation: str, dtype: str, lanes: int, args: list[Operand]) -> Operand:
    """`dtype` and `lanes` are those of the operands (the last, for `select`)."""
    kind, x = _kind(dtype), args[-1]
    if operation in _OPCODES:
        return w.binary(_OPCODES[operation][kind], *args)
    if operation in _PREDICATES:
        return w.get(vector_of("i1", lanes), f"{_PREDICATES[operation][kind]} {args[0]}, {x.name}")
    if operation in _INTRINSICS and (name := _INTRINSICS[operation][kind]):
        return w.call(x.type, f"llvm.{name}.{suffix(x.type)}", *args)
    if operation in _REDUCTIONS:
        return x if lanes == 1 else _reduce(w, _REDUCTIONS[operation][kind], dtype, x)
    match operation:
        case "select":
            return w.get(x.type, f"select {', '.join(map(str, args))}")
        case "first_lane":
            return w.get(register_type(dtype), f"extractelement {x}, i32 0")
        case "neg":
            return w.get(x.type, f"fneg {x}") if kind == 0 else w.binary("sub", literal(0, dtype, lanes), x)
        case "not":
            return w.binary("xor", x, literal(-1, dtype, lanes))
        case "abs":
            return x if kind == 2 else w.call(x.type, f"llvm.abs.{suffix(x.type)}", x, literal(0, "bool"))
        case "fma":
            return w.binary("add", w.binary("mul", args[0], args[1]), x)
        case "min" | "max":
            # The first step is one instruction, and keeps a NaN on the left; the second folds away for a constant.
            better = compute(w, "lt", dtype, lanes, args if operation == "max" else args[::-1])
            best = compute(w, "select", dtype, lanes, [better, x, args[0]])
            return compute(w, "select", dtype, lanes, [compute(w, "ne", dtype, lanes, [x, x]), x, best])
    return _call_library(w, operation + "f" * (dtype != "float64"), register_type(dtype), lanes, args)


def _reduce(w: Writer, name: str, dtype: str, x: Operand) -> Operand:
    function = f"llvm.vector.reduce.{name}.{suffix(x.type)}"
    if name in ("fadd", "fmul"):  # `reassoc` makes it a tree, whose order is fixed at compile time.
        return w.call(
            register_type(dtype), function, literal(-0.0 if name == "fadd" else 1, dtype), x, flags="reassoc "
        )
    return w.call(register_type(dtype), function, x)


def _call_library(w: Writer, function: str, element: str, lanes: int, args: list[Operand]) -> Operand:
    if lanes == 1:
        return w.call(element, function, *args)
    result = Operand(args[0].type, "poison")
    for lane in range(lanes):
        value = w.call(element, function, *(w.get(element, f"extractelement {arg}, i32 {lane}") for arg in args))
        result = w.get(result.type, f"insertelement {result}, {value}, i32 {lane}")
    return result


def cast(w: Writer, x: Operand, source: str, target: str, lanes: int) -> Operand:
    """Convert between types other than the half-precision ones."""
    type_ = register_type(target, lanes)
    if target == "bool":
        return compute(w, "ne", source, lanes, [x, literal(0, source, lanes)])
    widens = source == "bool" or dtypes.itemsize(target) > dtypes.itemsize(source)
    if target in dtypes.FLOATS:
        return w.convert(("fpext" if widens else "fptrunc", "sitofp", "uitofp")[_kind(source)], x, type_)
    if source in dtypes.FLOATS:
        # Through a wide type, so that a value out of range wraps as it does in C on the usual machines.
        wide = register_type("int64" if dtypes.itemsize(target) == 8 or target == "uint32" else "int32", lanes)
        whole = w.convert("fptoui" if target == "uint64" else "fptosi", x, wide)
        return w.convert("trunc", w.get(wide, f"freeze {whole}"), type_)
    return w.convert("trunc" if not widens else "sext" if source in dtypes.SIGNED else "zext", x, type_)
