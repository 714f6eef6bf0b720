"""Random numbers. Only `baton.entropy` differs from run to run; the generators are functions of a key or a seed."""

import secrets

import numpy as np

from baton.base import dims
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ops.base import Operator, common_dtype, require_choice, require_shape
from baton.ops.binary import BitwiseXor, RightShift
from baton.ops.creation import Iota
from baton.ops.shape import reshape

_GOLDEN = 0x9E3779B97F4A7C15
_BITS = {"float32": 24, "float64": 53}
_WORDS, _MIDDLE = 624, 397  # Of the Mersenne Twister's state.


@operator("baton.entropy", Fusion.OPAQUE)
class Entropy(Operator):
    """A new key each time it is evaluated. It comes from the clock, so it is no secret.

    `stream` tells apart keys that are made within one tick.
    """

    stream: int = 0

    def infer(self) -> TensorType:
        return TensorType((), "uint64")

    def compute(self) -> te.Tensor:
        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            out[()] = loops.Apply("int64", 1, "clock", ()).astype("uint64") + self.stream * _GOLDEN % 2**63

        return te.extern((), [], fill, dtype="uint64")

    def reference(self) -> Array:
        return np.array(secrets.randbits(64), np.uint64)


Entropy.op.set_attr("TOpIsStateful", True)


def _word(value: int) -> Expr:
    return const(np.uint64(value), "uint64")


def _scrambled(x: Expr) -> Expr:
    """The output function of SplitMix64."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = BitwiseXor()(x, RightShift()(x, _word(shift))) * _word(factor)
    return BitwiseXor()(x, RightShift()(x, _word(31)))


def subkey(key: Expr, number: Expr) -> Expr:
    """One key for each `number`, whose draws have nothing to do with those of the others."""
    return _scrambled(_scrambled(key) + number.astype("uint64"))


@operator("baton.uniform", Fusion.INJECTIVE)
class Uniform(Operator):
    """Numbers from [0, 1) in the shape of `like`. Each follows from `key` and its position alone."""

    dtype: str = "float32"

    def infer(self, key: TensorType, like: TensorType) -> TensorType:
        require_choice("dtype", self.dtype, _BITS)
        require_shape("key", key, ())
        common_dtype(key, accepted=["uint64"])
        return TensorType(like.shape, self.dtype)

    def expand(self, key: Expr, like: Expr) -> Expr:
        bits, counter = _BITS[self.dtype], (Iota(like.tensor_type.size)() + 1).astype("uint64")
        top = RightShift()(_scrambled(_scrambled(key) + counter * _word(_GOLDEN)), _word(64 - bits))
        whole = top.astype("int32" if bits < 32 else "int64")
        return reshape(whole.astype(self.dtype) * 2.0**-bits, like.tensor_type.shape)


@operator("baton.twister", Fusion.OPAQUE)
class Twister(Operator):
    """The float64 numbers from [0, 1) that the Mersenne Twister MT19937 gives for `seed`, in the shape of `like`."""

    seed: int

    def infer(self, like: TensorType) -> TensorType:
        if not 0 <= self.seed < 2**32:
            raise OpError(f"seed is {self.seed}, and must fit in 32 bits")
        return TensorType(like.shape, "float64")

    def compute(self, like: te.Tensor) -> te.Tensor:
        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            state, word = b.scratch([_WORDS], "uint32"), b.variable(loops.const(self.seed, "uint32"))
            for i in b.loop(_WORDS):
                state[i] = word
                b.assign(word, (word ^ (word >> 30)) * 1812433253 + loops.index(i + 1).astype("uint32"))

            def draw(step: dims.Size) -> loops.Expr:
                joined = b.variable((state[step % _WORDS] & 0x80000000) | (state[(step + 1) % _WORDS] & 0x7FFFFFFF))
                y: loops.Expr = b.variable(state[(step + _MIDDLE) % _WORDS] ^ (joined >> 1) ^ (joined & 1) * 0x9908B0DF)
                state[step % _WORDS] = y
                y ^= y >> 11
                y ^= (y << 7) & 0x9D2C5680
                y ^= (y << 15) & 0xEFC60000
                return y ^ (y >> 18)

            for i in b.loop(dims.product(like.shape)):
                high, low = (draw(2 * i) >> 5).astype("float64"), (draw(2 * i + 1) >> 6).astype("float64")
                out[dims.unflatten(i, like.shape)] = (high * 2.0**26 + low) * 2.0**-53

        return te.extern(like.shape, [], fill, dtype="float64")

    def reference(self, like: Array) -> Array:
        return np.asarray(np.random.RandomState(self.seed).random_sample(like.shape))
