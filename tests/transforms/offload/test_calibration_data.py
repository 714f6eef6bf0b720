"""`get_calibration_data`, and the statistics of the same boundaries, in every shape that a program can give them."""

import numpy as np
import pytest
from support import onnx_model

import baton
from baton import relay
from baton.base.errors import InputError

T = "Tensor[(4,), float32]"
X = np.array([1, -2, 3, 4], "float32")
DOUBLE = f'def @g(%a: {T}, Compiler="toy", Primitive=1) {{ add(%a, %a) }}'
PROGRAMS = {
    "nested tuples": (
        f"""def @g(%p: ({T}, ({T},)), Compiler="toy") {{ (add(%p.0, %p.1.0), (%p.0, negative(%p.0))) }}
        def @main(%x: {T}) {{ @g((%x, (multiply(%x, %x),))).0 }}""",
        [X, X * X],
        [X + X * X, X, -X],
    ),
    "bare split": (
        f"""def @g(%a: {T}, Compiler="toy") {{ split(%a, indices_or_sections=2) }}
        def @main(%x: {T}) {{ @g(%x).1 }}""",
        [X],
        [X[:2], X[2:]],
    ),
    "tuple from a call": (
        f"""def @g(%p: (Tensor[(2,), float32], Tensor[(2,), float32]), Compiler="toy") {{ subtract(%p.0, %p.1) }}
        def @main(%x: {T}) {{ @g(split(%x, indices_or_sections=2)) }}""",
        [X[:2], X[2:]],
        [X[:2] - X[2:]],
    ),
    "lets": (
        f"""def @g(%a: {T}, Compiler="toy") {{ let %s = add(%a, %a); let %t = %s; (%t, negative(%s)) }}
        def @main(%x: {T}) {{ let %y = abs(%x); let %z = @g(%y); %z.1 }}""",
        [abs(X)],
        [2 * abs(X), -2 * abs(X)],
    ),
    "constant and unused arguments": (
        f"""def @g(%a: {T}, %b: float32, %c: {T}, Compiler="toy") {{ multiply(%a, %b) }}
        def @main(%x: {T}) {{ @g(%x, 3f, negative(%x)) }}""",
        [X, 3, -X],
        [3 * X],
    ),
    "any": (
        """def @g(%a: Tensor[(?,), float32], Compiler="toy") { argwhere(greater(%a, 0f)) }
        def @main(%x: Tensor[(?,), float32]) { @g(%x) }""",
        [X],
        [np.argwhere(X > 0)],
    ),
    "through a global": (
        f"{DOUBLE} def @h(%b: {T}) {{ @g(negative(%b)) }} def @main(%x: {T}) {{ @h(%x) }}",
        [-X],
        [-2 * X],
    ),
    "as a value": (
        f"{DOUBLE} def @h[A](%f: fn(A) -> A, %b: A) -> A {{ %f(%b) }} def @main(%x: {T}) {{ @h(@g, %x) }}",
        [X],
        [2 * X],
    ),
    "twice": (f"{DOUBLE} def @main(%x: {T}) {{ @g(@g(%x)) }}", [X, 2 * X], [2 * X, 4 * X]),
    "loop": (
        f"""{DOUBLE}
        def @loop(%n: int32, %b: {T}) -> {T} {{ if (equal(%n, 0)) {{ %b }} else {{ @loop(subtract(%n, 1), @g(%b)) }} }}
        def @main(%x: {T}) {{ @loop(3, %x) }}""",
        [X, 2 * X, 4 * X],
        [2 * X, 4 * X, 8 * X],
    ),
    "after an if": (
        f"{DOUBLE} def @main(%x: {T}) {{ @g(if (less(sum(%x), 0f)) {{ %x }} else {{ negative(%x) }}) }}",
        [-X],
        [-2 * X],
    ),
    "branch not taken": (
        f"{DOUBLE} def @main(%x: {T}) {{ if (less(sum(%x), 0f)) {{ @g(%x) }} else {{ %x }} }}",
        [],
        [],
    ),
    "never called": (f"{DOUBLE} def @main(%x: {T}) {{ %x }}", [], []),
}


def parse(text):
    return relay.fromtext(f'#[version = "0.0.5"]\n{text}')


@pytest.mark.parametrize("case", PROGRAMS)
def test_boundaries(case):
    text, inputs, outputs = PROGRAMS[case]
    module = parse(text)
    before = str(module)
    [(name, data)] = relay.analysis.get_calibration_data(module, {"x": X, "spare": 1}).items()
    assert name is module.get_global_var("g") and list(data) == ["inputs", "outputs"] and str(module) == before
    boundary = baton.calibrate(module, [{"x": X}], bins=16).subgraphs["g"]
    for side, expected in (("inputs", inputs), ("outputs", outputs)):
        assert [array.numpy().tolist() for array in data[side]] == [np.asarray(x).tolist() for x in expected]
        for position, statistics in enumerate(each := getattr(boundary, side)):
            values = np.array(expected[position :: len(each)] or [0])
            assert (statistics.min, statistics.max) == (values.min(), values.max())
            assert statistics.count == values.size * bool(expected)


def test_main_may_take_a_tuple_and_the_arrays_are_the_caller_s_own():
    module = parse(f"{DOUBLE} def @main(%x: ({T}, {T})) {{ @g(%x.1) }}")
    [data] = relay.analysis.get_calibration_data(module, {"x": (-X, given := X.copy())}).values()
    given[:] = 0
    np.testing.assert_array_equal(data["inputs"][0].numpy(), X)


def test_a_module_without_subgraphs_has_no_data():
    assert relay.analysis.get_calibration_data(parse(f"def @main(%x: {T}) {{ %x }}"), {"x": X}) == {}


def test_bad_data_is_named():
    module = parse(PROGRAMS["twice"][0])
    with pytest.raises(InputError, match="lacks 'x'"):
        relay.analysis.get_calibration_data(module, {"y": X})
    with pytest.raises(InputError, match=r"'x' has shape \[3\]"):
        relay.analysis.get_calibration_data(module, {"x": X[:3]})


def test_boundary_tensors_stream_to_a_folder(tmp_path):
    module, samples = parse(PROGRAMS["twice"][0]), [{"x": X}, {"x": -X}]
    assert baton.calibrate(module, samples, save_tensors=tmp_path / "raw") == baton.calibrate(module, samples)
    assert sorted(path.name for path in (tmp_path / "raw").iterdir()) == ["000000.npz", "000001.npz"]
    with np.load(tmp_path / "raw" / "000001.npz") as saved:
        factors = {"g.inputs.0": -1, "g.inputs.1": -2, "g.outputs.0": -2, "g.outputs.1": -4}
        assert {name: array.tolist() for name, array in saved.items()} == {n: list(X * f) for n, f in factors.items()}
    with pytest.raises(baton.BatonError, match="already holds"):
        baton.calibrate(module, samples, save_tensors=tmp_path / "raw")


@pytest.mark.parametrize("suffix", ["relay", "json"])
def test_the_tensors_are_those_that_tvm_recorded(test_data, suffix):
    folder = test_data / "relay" / "interop"
    arrays, expected = (dict(np.load(folder / f"partitioned.{kind}")) for kind in ("npz", "calibration.npz"))
    module = baton.load(folder / f"partitioned.{suffix}")
    actual = {
        f"{name.name_hint}.{side}.{position}": array.numpy()
        for name, sides in relay.analysis.get_calibration_data(module, arrays).items()
        for side, values in sides.items()
        for position, array in enumerate(values)
    }
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-5, atol=1e-6)


def test_a_folder_is_a_sequence_in_which_2_comes_before_10(tmp_path):
    frames = np.arange(12, dtype="float32").reshape(12, 1) ** 2
    for number, frame in enumerate(frames):
        np.save(tmp_path / f"frame{number}.npy", frame)
    model = onnx_model("step = Sub(x, last) next = Relu(x)", {"x": frames[0], "last": frames[0]}, ["step", "next"])
    steps = baton.calibrate(baton.load(model, state={"last": "next"}), tmp_path).tensors["step"]
    assert (steps.min, steps.max) == (0, np.diff(frames.ravel()).max())
