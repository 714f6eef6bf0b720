"""The executors agree. HYPOTHESIS_PROFILE=thorough draws more programs, afresh."""

import programs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close

import baton
from baton import relay

seeds = st.integers(0, 2**32)


def results(kind, case):
    return [field.numpy() for field in relay.create_executor(kind, case.module).evaluate()(**case.inputs)]


@pytest.mark.parametrize(("features", "kinds"), [(programs.STRAIGHT, ["graph", "vm"]), (programs.EVERYTHING, ["vm"])])
@given(seed=seeds)
def test_compiled_programs_match_the_interpreter(features, kinds, seed):
    case = programs.draw(seed, features, depth=3)
    for kind in kinds:
        for actual, expected in zip(results(kind, case), results("debug", case), strict=True):
            assert_close(actual, expected, 1e-4)


@given(seed=seeds)
def test_saved_models_match_the_interpreter(tmp_path_factory, seed):
    case, path = programs.draw(seed, depth=3), tmp_path_factory.mktemp("program") / "model.baton"
    baton.compile(case.module).save(path)
    outputs = baton.load_compiled(path).run(case.inputs)
    for actual, expected in zip(outputs.values(), results("debug", case), strict=True):
        assert_close(actual, expected, 1e-4)


@given(seed=seeds)
def test_a_program_without_control_flow_is_at_most_one_native_call(seed):
    assert relay.vm.compile(programs.draw(seed, programs.STRAIGHT, depth=3).module).bytecode.count("region") <= 1
