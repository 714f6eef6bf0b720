"""Every operator's gradient against float64 finite differences, on the calls that `ops/cases` draws."""

import zlib

import numpy as np
import pytest
from hypothesis import settings
from ops.drawing import Draw, all_cases

import baton.compiler  # noqa: F401  Registers every operator that the compiler knows.
from baton import ir
from baton.base import dtypes
from baton.ops import interpreter
from baton.relay.transform import gradient
from baton.transforms.autodiff.trees import real_leaves, split

WITHOUT_GRADIENT = {
    "only the compiler makes it, after gradients are taken": """
        baton.pack_panels baton.product baton.take_columns baton.keep baton.snap_steps baton.planar_conv
        baton.append baton.overwrite
    """,
    "quantized weights are frozen": "baton.dequantize_blocks",
    "it is flat between its thresholds": "baton.tree_ensemble",
    "it counts values": "baton.tally baton.probe",
    "it reads bits, not numbers": "reinterpret",
    "it is there to stop one": "baton.detach",
    "it gives random numbers": "baton.twister",
}
DOMAINS = {
    (0.2, 3): "log log2 log10 sqrt rsqrt power baton.log1p",
    (-0.9, 0.9): "asin acos atanh",
    (1.1, 3): "acosh",
}
CASES = all_cases()
EXCUSED = {name for names in WITHOUT_GRADIENT.values() for name in names.split()}
NAMES = sorted(name for name, op in ir.Op.registry.items() if op.definition.__module__.startswith("baton."))
STEPS = {"float64": (1e-6, 1e-6), "float32": (1e-3, 1e-3)}  # And the tolerance, by the narrowest result.


class SmoothDraw(Draw):
    """Floats are float64 if the case takes that, finite, and where the operator is defined."""

    def array(self, shape=None, dtype=None, **values):
        for (low, high), names in DOMAINS.items():
            values |= {"low": low, "high": high} if self.name in names.split() else {}
        dtype = "float64" if dtype in dtypes.FLOATS and self.dtype == "float64" else dtype
        return super().array(shape, dtype, **values | {"special": False})


def compare(expr, inputs, rng):
    """Check the slope of a random sum of the results, in a random direction. Says whether that could be done."""
    params, results = ir.free_vars(expr), real_leaves(split(expr))
    arrays, kinds = [inputs[param.name_hint] for param in params], {x.tensor_type.dtype for x in results}
    if not kinds <= STEPS.keys():
        return False
    step, tolerance = STEPS[min(kinds)]
    directions = [rng.standard_normal(x.shape) if x.dtype.name in kinds | {"float64"} else None for x in arrays]
    forward = interpreter.evaluate(ir.Function(params, ir.Tuple(x.astype("float64") for x in results)))

    def moved(distance):
        pairs = zip(arrays, directions, strict=True)
        return interpreter.call(forward, [x if d is None else np.asarray(x + distance * d, x.dtype) for x, d in pairs])

    factors, terms = [], []
    for below, middle, above in zip(moved(-step), moved(0), moved(step), strict=True):
        if below.shape != above.shape:
            return False
        with np.errstate(invalid="ignore"):  # Elements that pass a kink or a jump are left out.
            smooth = (np.abs(above + below - 2 * middle) < 100 * tolerance * step) & (np.abs(above - below) < 0.1)
            factors.append(np.where(smooth, rng.standard_normal(middle.shape), 0))
            terms += np.where(smooth, factors[-1] * (above - below) / (2 * step), 0).ravel().tolist()

    given = [ir.var("factor", shape=x.tensor_type.shape, dtype="float64") for x in results]
    weighted = ir.Tuple(x.astype("float64") * factor for x, factor in zip(results, given, strict=True))
    backward = interpreter.evaluate(gradient(ir.Function(params + given, weighted), mode="first_order"))
    values, gradients = interpreter.call(backward, arrays + factors)
    gradients = gradients[: len(arrays)]
    for value, middle, factor in zip(values, moved(0), factors, strict=True):  # A decomposition computes it anew.
        np.testing.assert_allclose(value[factor != 0], (middle * factor)[factor != 0], tolerance, tolerance)
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in arrays]
    slope = sum((g * d).sum() for g, d in zip(gradients, directions, strict=True) if d is not None)
    assert abs(slope - sum(terms)) <= tolerance * (1 + np.abs(terms).sum()), str(expr)
    return any(map(np.any, factors))


@pytest.mark.parametrize("name", sorted({*NAMES} - EXCUSED))
def test_gradient_matches_finite_differences(name):
    """An operator from floats to floats needs a gradient, or a reason in WITHOUT_GRADIENT."""
    rng = np.random.default_rng(zlib.crc32(name.encode()) if settings().derandomize else None)
    wanted = settings().max_examples // 5
    for case in (case for case in CASES if case.operator == name):
        dtype, compared = next(dtype for dtype in (*STEPS, *case.dtypes) if dtype in case.dtypes), []
        while sum(compared) < wanted and len(compared) < 8 * wanted:
            draw = SmoothDraw(name, rng, dtype, symbolic=case.symbolic and len(compared) % 2 == 1)
            expr = case.build(draw)
            if real_leaves(split(expr)) and real_leaves(tuple(ir.free_vars(expr))):
                compared.append(compare(expr, draw.inputs, rng))
            elif rng.random() < 1 / wanted:
                break
        assert any(compared) or not compared, "no draw could be compared"


def test_only_operators_are_excused():
    assert not EXCUSED - {*NAMES}
