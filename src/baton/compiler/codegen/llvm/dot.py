"""The instructions for `loops.dot`. They are exact: `pmaddubsw` serves only where it cannot saturate."""

from baton.base import dtypes
from baton.compiler.codegen.llvm import arithmetic
from baton.compiler.codegen.llvm.text import Operand, Writer, literal, register_type
from baton.ir import loops

# By the bits in a vector: the feature that has them, and the names of `pmaddwd` and `pmaddubsw`.
_PAIRWISE = {
    128: ("sse2", "llvm.x86.sse2.pmadd.wd", "llvm.x86.ssse3.pmadd.ub.sw.128"),
    256: ("avx2", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw"),
    512: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512"),
}
_SIGN = {16: "llvm.x86.ssse3.psign.b.128", 32: "llvm.x86.avx2.psign.b"}  # By bytes. AVX-512 has no `psignb`.


def dot_product(w: Writer, dot: loops.Apply, left: Operand, words: Operand, total: Operand) -> Operand:
    dtype, group, lanes, features = dot.args[0].dtype, dot.args[0].lanes, dot.lanes, w.module.features
    w.module.has_dots = True
    if dot.operation == "matrix_dot":
        matrices = (w.convert("bitcast", each, register_type("int8", 16)) for each in (left, words))
        return w.call(total.type, "llvm.aarch64.neon.smmla.v4i32.v16i8", total, *matrices)
    part, bits = f"int{8 * dtypes.itemsize(dot.args[1].dtype) // group}", 32 * lanes
    right = w.convert("bitcast", words, register_type(part, group * lanes))
    right = arithmetic.cast(w, right, part, "int16", group * lanes) if dtype == "int16" else right
    repeated = w.splat(w.convert("bitcast", left, "i32"), lanes)
    left = w.convert("bitcast", repeated, right.type)
    if dot.args[1].dtype in dtypes.UNSIGNED:  # The instructions take the unsigned operand first.
        left, right, repeated, dtype = right, left, words, "uint8"
    needed, add_halves, add_bytes = _PAIRWISE[bits]
    if dot.operation == "dot_in_halves":
        products = w.call(register_type("int16", 2 * lanes), add_bytes, left, right)
        halves = w.binary("add", w.convert("bitcast", total, products.type), products)
        return _kept_apart(w, w.convert("bitcast", halves, total.type))
    if dtype != "int8" and ("avx512vnni" in features or ("avxvnni" in features and bits < 512)):
        name = f"llvm.x86.avx512.vpdp{'bus' if dtype == 'uint8' else 'wss'}d.{bits}"
        return w.call(total.type, name, total, repeated, w.convert("bitcast", right, total.type))
    if dtype == "int8" and "dotprod" in features and bits == 128:
        return w.call(total.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", total, right, left)
    if dot.operation == "small_dot" and dtype in dtypes.BYTES and {needed, "ssse3"} <= {*features}:
        left, right = _with_sign_moved(w, left, right, group * lanes) if dtype == "int8" else (left, right)
        left = w.call(register_type("int16", 2 * lanes), add_bytes, left, right)
        dtype, right = "int16", literal(1, "int16", 2 * lanes)
    if dtype == "int16" and needed in features:
        products = w.call(total.type, add_halves, left, right)
    else:
        wide = arithmetic.cast(w, left, dtype, "int32", group * lanes)
        products = _add_groups(w, w.binary("mul", wide, w.convert("sext", right, wide.type)), group, lanes)
    total = w.binary("add", total, products)
    return _kept_apart(w, total) if needed in features or "neon" in features else total


def _with_sign_moved(w: Writer, a: Operand, b: Operand, lanes: int) -> tuple[Operand, Operand]:
    """`abs(b)` as unsigned bytes, and `a` times the sign of `b`. No byte of `a` is -128."""
    magnitudes = arithmetic.compute(w, "abs", "int8", lanes, [b])
    if lanes in _SIGN:
        return magnitudes, w.call(a.type, _SIGN[lanes], a, b)
    is_negative = arithmetic.compute(w, "lt", "int8", lanes, [b, literal(0, "int8", lanes)])
    negated = arithmetic.compute(w, "neg", "int8", lanes, [a])
    return magnitudes, arithmetic.compute(w, "select", "int8", lanes, [is_negative, negated, a])


def _kept_apart(w: Writer, total: Operand) -> Operand:
    """LLVM would regroup a run of additions, and spill the totals. It cannot see through empty assembly."""
    barrier = f'asm sideeffect "", "={"w" if "neon" in w.module.features else "v"},0"({total})'
    return w.get(total.type, f"call {total.type} {barrier} nounwind memory(inaccessiblemem: readwrite)")


def _add_groups(w: Writer, x: Operand, group: int, lanes: int) -> Operand:
    while (group := group // 2) >= 1:
        even, odd = (w.shuffle(x, "poison", "i32", list(range(first, 2 * group * lanes, 2))) for first in (0, 1))
        x = w.binary("add", even, odd)
    return x
