"""Whole files: their shapes, their control flow, their ways of storing weights, and what is wrong with them."""

import subprocess
import sys

import numpy as np
import pytest
from frontends.tflite.building import Op, Reference, T, build, edited, fixed, schema, with_subgraphs
from frontends.tflite.cases import Maker
from support import assert_close

import baton
from baton import relay
from baton.base import errors


def classifier(kind="int8"):
    m = Maker(kind, 0)
    x, hidden, y = m.t(1, 6, 6, 2), m.t(), m.t(scale=0.3)
    x.name, x.signature, y.name, flat = "serving_default_x:0", (-1, 6, 6, 2), "Identity", m.like(hidden)
    w, v = m.weight(3, 3, 3, 2, axis=0), m.weight(5, 48)
    return build(
        Op("CONV_2D", [x, w, m.bias(3, x, w)], [hidden], ("Conv2D", {"strideH": 1, "strideW": 1, "padding": 1})),
        Op("RESHAPE", [hidden, fixed([-1, 48])], [flat]),
        Op("FULLY_CONNECTED", [flat, v, m.bias(5, flat, v)], [y], ("FullyConnected", {})),
    )


@pytest.fixture
def load(tmp_path):
    def saved(content, **options):
        (path := tmp_path / "model.tflite").write_bytes(content)
        return baton.load(path, **options)

    return saved


def agree(module, content, shapes=None):
    reference = Reference(content, shapes)
    model = baton.compile(module, threads=1)
    for seed in range(4):
        inputs = reference.random_inputs(np.random.default_rng(seed))
        for ours, theirs in zip(model.run(inputs).values(), reference.run(inputs).values(), strict=True):
            assert_close(ours, theirs)


def test_another_batch_size_can_be_given(load):
    shapes = {"serving_default_x:0": (3, 6, 6, 2)}
    agree(load(classifier(), shapes=shapes), classifier(), shapes)
    with pytest.raises(errors.InputError, match="the inputs are 'serving_default_x:0'"):
        load(classifier(), shapes={"x": (1, 6, 6, 2)})


def test_the_commands_take_it_under_any_name(tmp_path, command_line):
    (tmp_path / "model.bin").write_bytes(classifier())
    reference = Reference(classifier(), {"serving_default_x:0": (2, 6, 6, 2)})
    inputs = reference.random_inputs(np.random.default_rng(0))
    np.savez(tmp_path / "in.npz", **inputs)
    assert command_line("run model.bin --inputs in.npz --output out.npz")[0] == 0
    np.testing.assert_equal(dict(np.load(tmp_path / "out.npz")), reference.run(inputs))
    status, output, _ = command_line("inspect model.bin")
    assert status == 0 and "serving_default_x:0" in output


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_relay_gets_the_weights_as_parameters(kind):
    import tflite

    model = tflite.Model.GetRootAsModel(bytearray(classifier(kind)), 0)
    module, params = relay.frontend.from_tflite(
        model, {"serving_default_x:0": (1, 6, 6, 2)}, {"serving_default_x:0": kind}
    )
    assert [value.shape for value in params.values()] == [(3, 3, 2, 3), (3,), (5, 48), (5,)]
    assert [param.name_hint for param in module["main"].params] == ["serving_default_x:0", *params]
    module["main"] = relay.build_module.bind_params_by_name(module["main"], params)
    agree(relay.parser.fromtext(module.astext(show_meta_data=True)), classifier(kind))
    with pytest.raises(errors.InputError, match=f"the model declares {kind}"):
        relay.frontend.from_tflite(model, dtype_dict={"serving_default_x:0": "uint8"})


def test_loops_and_conditions(load):
    def scalar(dtype="int32"):
        return T((), dtype)

    count, value = scalar(), T((3,))
    condition = build(
        Op("LESS", [count, fixed(5)], [less := scalar("bool")]), Op("NEG", [value], [T()]), outputs=[less]
    )
    step = Op("ADD", [count, fixed(1)], [more := scalar()]), Op("TANH", [value], [bent := T((3,))])
    arms = [build(Op(name, [value], [T((3,))])) for name in ("NEG", "SQUARE")]
    main = build(
        Op(
            "WHILE",
            [fixed(0), value],
            [scalar(), last := T((3,))],
            ("While", {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}),
        ),
        Op("IF", [T((1,), "bool"), last], [T((3,))], ("If", {"thenSubgraphIndex": 3, "elseSubgraphIndex": 4})),
    )
    content = with_subgraphs(main, condition, build(*step, outputs=[more, bent]), *arms)
    agree(load(content), content)
    with pytest.raises(errors.FormatError, match="graph 2, which is missing"):
        load(with_subgraphs(main))


def test_sparse_weights_in_blocks(load):
    def compress(model):
        levels = [schema.DimensionMetadataT() for _ in range(3)]
        levels[0].denseSize, levels[1].format, levels[2].denseSize = 3, schema.DimensionType.SPARSE_CSR, 2
        levels[1].arraySegments, levels[1].arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
        levels[1].arraySegmentsType, levels[1].arraySegments.values = 1, [0, 2, 2, 3]
        levels[1].arrayIndicesType, levels[1].arrayIndices.values = 3, [0, 2, 1]
        tensor = model.subgraphs[0].tensors[0]
        tensor.shape, tensor.sparsity = [3, 6], schema.SparsityParametersT()
        vars(tensor.sparsity).update(traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels)

    widen = Op("DENSIFY", [fixed(range(1, 7), "float32")], [dense := T((3, 6))])
    content = edited(build(widen, Op("ADD", [T((3, 6)), dense], [T()])), compress)
    agree(load(content), content)


def test_weights_of_four_bits(load):
    def narrow(model):
        model.subgraphs[0].tensors[1].shape, model.subgraphs[0].tensors[1].type = [4, 8], schema.TensorType.INT4

    m = Maker("int8", 0)
    content = edited(
        build(Op("FULLY_CONNECTED", [m.t(5, 8), m.weight(16), None], [m.t(scale=0.004)], ("FullyConnected", {}))),
        narrow,
    )
    agree(load(content), content)


def test_tensors_may_share_a_name(load):
    module = load(build(Op("SUB", [T((2,), name="x"), T((2,), name="x")], [T(name="x")])))
    assert baton.compile(module).run({"x": np.float32([5, 6]), "x_1": np.float32([1, 3])})["x"].tolist() == [4, 3]


def test_all_unsupported_operators_are_named_at_once(load):
    a, b, c = T(name="a"), T(name="b"), T(name="c")
    with pytest.raises(errors.UnsupportedError) as refusal:
        load(build(Op("SKIP_GRAM", [T()], [a]), Op("FlexErf", [a], [b]), Op("SKIP_GRAM", [b], [c])))
    assert str(refusal.value).splitlines()[1:] == [
        "  FlexErf (custom), in node 'b'",
        "  SKIP_GRAM, in node 'a' and 1 more",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><html>", "HTML web page"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"\x08\x07 some other format", "not a TFLite model"),
        (classifier()[:700], "truncated or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model_is_named(load, content, message):
    with pytest.raises(errors.FormatError, match=message):
        load(content)


def test_any_damage_gives_a_module_or_a_message(load):
    whole, rng, refusals = np.frombuffer(classifier(), np.uint8), np.random.default_rng(0), 0
    for _ in range(150):
        damaged = whole.copy()
        damaged[rng.integers(len(whole), size=2)] = rng.choice([0, 1, 7, 128, 255], 2)
        try:
            load(damaged.tobytes())
        except baton.BatonError as error:
            refusals += 1
            assert "model.tflite" in str(error)
    assert refusals > 25


def test_the_missing_extra_is_named(tmp_path):
    (tmp_path / "model.tflite").write_bytes(classifier())
    program = "import sys; sys.modules['tflite'] = None; from baton.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "run", "model.tflite"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and "pip install 'baton-compiler[tflite]'" in done.stderr
