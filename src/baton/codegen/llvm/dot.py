"""The instructions for `loops.dot`. None of them saturates."""

from baton import dtypes, loops
from baton.codegen.llvm import arithmetic
from baton.codegen.llvm.text import Operand, Writer, register_type


def dot_product(w: Writer, dot: loops.Apply, left: Operand, words: Operand, total: Operand) -> Operand:
    (dtype, group), lanes, features = (dot.args[0].dtype, dot.args[0].lanes), dot.lanes, w.module.features
    part = f"int{8 * dtypes.itemsize(dot.args[1].dtype) // group}"
    right = w.convert("bitcast", words, register_type(part, group * lanes))
    right = arithmetic.cast(w, right, part, "int16", group * lanes) if dtype == "int16" else right
    repeated = w.splat(w.convert("bitcast", left, "i32"), lanes)
    left, bits = w.convert("bitcast", repeated, right.type), 32 * lanes
    if dtype != "int8" and ("avx512vnni" in features or ("avxvnni" in features and bits < 512)):
        name = f"llvm.x86.avx512.vpdp{'bus' if dtype == 'uint8' else 'wss'}d.{bits}"
        return w.call(total.type, name, total, repeated, w.convert("bitcast", right, total.type))
    if dtype == "int8" and "dotprod" in features and bits == 128:
        return w.call(total.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", total, right, left)
    needed, name = {128: ("sse2", "sse2.pmadd.wd"), 256: ("avx2", "avx2.pmadd.wd")}.get(
        bits, ("avx512bw", "avx512.pmaddw.d.512")
    )
    if dtype == "int16" and needed in features:
        total = w.binary("add", total, w.call(total.type, f"llvm.x86.{name}", left, right))
        # LLVM would regroup a run of these additions, and spill the totals. It cannot see through empty assembly.
        return w.get(total.type, f'call {total.type} asm "", "=v,0"({total}) nounwind memory(none)')
    products = w.binary(
        "mul",
        arithmetic.cast(w, left, dtype, "int32", group * lanes),
        w.convert("sext", right, f"<{group * lanes} x i32>"),
    )
    picks = [w.shuffle(products, "poison", "i32", list(range(first, group * lanes, group))) for first in range(group)]
    while len(picks) > 1:
        picks = [w.binary("add", *pair) for pair in zip(picks[::2], picks[1::2], strict=True)]
    return w.binary("add", total, picks[0])
