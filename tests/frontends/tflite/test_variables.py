"""Models that keep state, call after call against LiteRT."""

import numpy as np
import pytest
from frontends.tflite.building import TANH, Op, Reference, T, build, draw, fixed, with_subgraphs
from support import assert_close

import baton
from baton import ir, relay
from baton.base import errors
from baton.frontends import tflite
from baton.ir.state import state_of
from baton.runtime.ndarray import Device

rng = np.random.default_rng(0)
ONCE = Op("CALL_ONCE", [], [], ("CallOnce", {"initSubgraphIndex": 1}))
WHILE = "While", {"condSubgraphIndex": 2, "bodySubgraphIndex": 3}
IF = "If", {"thenSubgraphIndex": 2, "elseSubgraphIndex": 3}


def imported(content, shapes=None):
    return tflite.from_tflite(tflite.parse(content, "model"), shapes or {}, None, "model")


def agree(content, target="llvm"):
    model = baton.compile(imported(content), target, threads=1)
    for _ in range(2):
        reference = Reference(content)
        for _ in range(5):
            expected = reference.run(inputs := reference.random_inputs(rng))
            actual = model.run(inputs)
            assert list(actual) == list(expected)
            for name in expected:
                assert_close(actual[name], expected[name])
        model.reset()


def handle(name):
    return Op("VAR_HANDLE", [], [T((), "resource")], ("VarHandle", {"container": "", "sharedName": name}))


def initializer(**values):
    handles = {name: handle(name) for name in values}
    writes = (Op("ASSIGN_VARIABLE", [*handles[name].outputs, value], []) for name, value in values.items())
    return build(*handles.values(), *writes)


def floats(*shape):
    return fixed(draw(rng, shape, "float32"), "float32")


def adding(variable, x, total):
    """total = variable += x"""
    old = T(x.shape)
    return [
        Op("READ_VARIABLE", [variable], [old]),
        Op("ADD", [old, x], [total], ("Add", {})),
        Op("ASSIGN_VARIABLE", [variable, total], []),
    ]


def running_total():
    named, x, y = handle("total"), T((3,), name="x"), T((3,), name="y")
    main = build(ONCE, named, *adding(*named.outputs, x, y), outputs=[y])
    return with_subgraphs(main, initializer(total=floats(3)))


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_streaming_convolution_keeps_its_last_frames(target):
    scale = {"scale": 0.1, "zero": -128}
    x, old, both, new = (T((1, frames, 1, 4), "int8", **scale) for frames in (1, 2, 3, 2))
    named, y, weight = handle("frames"), T((), "int8", 0.5), fixed(draw(rng, (5, 3, 1, 4), "int8"), "int8", scale=0.01)
    main = build(
        ONCE,
        named,
        Op("READ_VARIABLE", named.outputs, [old]),
        Op("CONCATENATION", [old, x], [both], ("Concatenation", {"axis": 1})),
        Op("SLICE", [both, fixed([0, 1, 0, 0]), fixed(new.shape)], [new]),
        Op("ASSIGN_VARIABLE", [*named.outputs, new], []),
        Op("CONV_2D", [both, weight, fixed([0] * 5)], [y], ("Conv2D", {"padding": 1, "strideW": 1, "strideH": 1})),
    )
    agree(with_subgraphs(main, initializer(frames=fixed(np.full(old.shape, -128), "int8", **scale))), target)


def test_only_what_lasts_is_state():
    """One variable is never written, and the other is written before it is read."""
    weight, scratch, x, w, copy = handle("weight"), handle("scratch"), T((1, 3), name="x"), T((2, 3)), T((1, 3))
    main = build(
        *(ONCE, weight, scratch),
        Op("ASSIGN_VARIABLE", [*scratch.outputs, x], []),
        Op("READ_VARIABLE", scratch.outputs, [copy]),
        Op("READ_VARIABLE", weight.outputs, [w]),
        Op("FULLY_CONNECTED", [copy, w, None], [T()], ("FullyConnected", {})),
    )
    content = with_subgraphs(main, initializer(weight=floats(2, 3), scratch=floats(1, 3)))
    assert not state_of(imported(content))
    agree(content)


def test_a_variable_may_reach_the_outputs_only_through_another():
    first, second, x, older, old = handle("x"), handle("x.next"), T((2,), name="x"), T((2,)), T((2,))
    main = build(
        *(ONCE, first, second),
        *(Op("READ_VARIABLE", named.outputs, [value]) for named, value in ((first, old), (second, older))),
        *(Op("ASSIGN_VARIABLE", [*named.outputs, value], []) for named, value in ((first, x), (second, old))),
        outputs=[older],
    )
    agree(with_subgraphs(main, initializer(**{"x": floats(2), "x.next": floats(2)})))


def counting(body, *carried):
    """The condition and the body of a loop that runs three times. Its values are a counter and then `carried`."""
    counter, after = T((), "int32"), T((), "int32")
    condition = build(Op("LESS", [counter, fixed(3)], [T((), "bool")]), inputs=[counter, *(old for old, _ in carried)])
    count = Op("ADD", [counter, fixed(1)], [after], ("Add", {}))
    return condition, build(
        count, *body, inputs=[counter, *(old for old, _ in carried)], outputs=[after, *(new for _, new in carried)]
    )


@pytest.mark.parametrize("is_passed", [False, True])
def test_a_loop_updates_a_variable(is_passed):
    outer, inner, x, y, row, total = handle("total"), handle("total"), *(T((3,)) for _ in range(4))
    passed = [(*inner.outputs, *inner.outputs)] * is_passed
    graphs = counting([*[inner] * (not is_passed), *adding(*inner.outputs, row, total)], (row, total), *passed)
    results = [T((), "int32"), y, *[T((), "resource")] * is_passed]
    main = build(ONCE, outer, Op("WHILE", [fixed(0), x, *outer.outputs * is_passed], results, WHILE), outputs=[y])
    agree(with_subgraphs(main, initializer(total=floats(3)), *graphs))


def test_a_branch_updates_a_variable():
    outer, inner, x, y, after, row, total = handle("total"), handle("total"), *(T((3,)) for _ in range(5))
    arms = build(inner, *adding(*inner.outputs, row, total), outputs=[total]), build(Op("NEG", [T((3,))], [T((3,))]))
    choice, read = Op("IF", [T((1,), "bool"), x], [y], IF), Op("READ_VARIABLE", outer.outputs, [after])
    agree(with_subgraphs(build(ONCE, outer, choice, read, outputs=[y, after]), initializer(total=floats(3)), *arms))


def rnn(x, y, state=None):
    inputs = [x, floats(3, 3), floats(3, 3), floats(3), state or T((2, 3), variable=True)]
    return Op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, [y], ("SequenceRNN", {"fusedActivationFunction": TANH}))


def test_layers_share_a_state_that_is_also_an_output():
    x, middle, y, state = *(T((2, 4, 3)) for _ in range(3)), T((2, 3), variable=True)
    agree(build(rnn(x, middle, state), rnn(middle, y, state), outputs=[y, state]))


def test_a_state_that_is_an_input_is_given_on_each_run():
    x, y, state = T((2, 4, 3)), T((2, 4, 3)), T((2, 3), variable=True)
    agree(build(rnn(x, y, state), inputs=[x, state]))


def test_a_layer_in_a_loop_carries_on_through_iterations_and_runs():
    x, y, row, result = (T((2, 4, 3)) for _ in range(4))
    layer = rnn(row, result)
    main = build(Op("WHILE", [fixed(0), x], [T((), "int32"), y], WHILE), outputs=[y])
    looped = baton.compile(imported(with_subgraphs(main, main, *counting([layer], (row, result)))))
    reference = Reference(build(layer))
    for _ in range(2):
        [(name, value)] = reference.random_inputs(rng).items()
        [actual] = looped.run({looped.input_names[0]: value}).values()
        for _ in range(3):
            [value] = reference.run({name: value}).values()
        assert_close(actual, value)


def test_another_batch_size_suits_the_state():
    content = build(rnn(T((2, 4, 3), name="x", signature=(-1, 4, 3)), T(name="y")))
    model, reference = baton.compile(imported(content, {"x": (1, 4, 3)})), Reference(content)
    for x in draw(rng, (3, 2, 4, 3), "float32"):
        assert_close(model.run({"x": x[:1]})["y"], reference.run({"x": x})["y"][:1])


def test_a_variable_must_be_assigned_first_and_keep_its_shape():
    named, x, old, y = handle("total"), T((3,)), T((3,)), T((6,))
    with pytest.raises(errors.FormatError, match="reads the variable 'total' before"):
        imported(build(named, *adding(*named.outputs, x, old), outputs=[old]))
    read, join = Op("READ_VARIABLE", named.outputs, [old]), Op("CONCATENATION", [old, x], [y], ("Concatenation", {}))
    main = build(ONCE, named, read, join, Op("ASSIGN_VARIABLE", [*named.outputs, y], []), outputs=[y])
    with pytest.raises(errors.UnsupportedError, match="variable 'total' changes from"):
        imported(with_subgraphs(main, initializer(total=floats(3))))


def relay_runner(kind, module):
    if kind == "build":
        executor = relay.backend.graph_executor.GraphModule(relay.build(module, "llvm")["default"](Device()))
        assert (executor.get_num_inputs(), executor.get_num_outputs()) == (1, 1)
        return lambda x: executor.run(x=x) or executor.get_output(0)
    if kind == "machine":
        return relay.vm.VirtualMachine(relay.vm.compile(module, "llvm")).run
    return relay.create_executor(kind, module).evaluate()


@pytest.mark.parametrize("kind", ["build", "machine", "debug", "vm"])
def test_relays_executors_keep_it(kind):
    module, _ = relay.frontend.from_tflite(content := running_total())
    run, reference = relay_runner(kind, ir.infer_types(module)), Reference(content)
    for x in draw(rng, (3, 3), "float32"):
        assert_close(run(x).numpy(), reference.run({"x": x})["y"])


def test_gradients_stop_at_the_state_and_it_carries_on():
    content = running_total()
    model = baton.compile(baton.value_and_grad(imported(content), "x", loss=lambda y: relay.sum(y * y)))
    reference = Reference(content)
    for x in draw(rng, (3, 3), "float32"):
        outputs = model.run({"x": x})
        assert list(outputs) == ["loss", "x.grad"]
        assert_close(outputs["x.grad"], 2 * reference.run({"x": x})["y"])
