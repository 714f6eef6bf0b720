import pytest

import baton
from baton import IRModule, relay
from baton.ir import structural_equal
from baton.relay import transform
from baton.relay.transform.instrument import PassTimingInstrument, pass_instrument

X = relay.var("x", shape=[2])


@pytest.fixture
def module():
    return IRModule.from_expr(relay.exp(X))


def logging_pass(log, name, level, **options):
    return transform.module_pass(lambda mod, _: log.append(name) or mod, level, name, **options)


def test_a_context_chooses_the_passes_of_a_sequence(module):
    log = []
    sequence = transform.Sequential(
        [logging_pass(log, name, level) for name, level in zip("abcd", (1, 2, 3, 4), strict=True)]
    )
    with transform.PassContext(opt_level=2, required_pass=["d"], disabled_pass=["a"]):
        sequence(module)
    assert log == ["b", "d"] and transform.PassContext.current().opt_level == 2


def test_a_users_pass_cannot_alter_its_callers_module(module):
    @transform.module_pass(opt_level=0)
    def overwrite(mod, _):
        mod["main"] = relay.negative(X)
        return mod

    assert overwrite(module)["main"].body.op.name == "negative"
    assert module["main"].body.op.name == "exp"


def test_a_function_pass_made_of_a_class_skips_other_compilers_functions(module):
    @transform.function_pass(opt_level=0)
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def transform_function(self, function, mod, context):
            return relay.Function(function.params, function.body * self.factor)

    module["foreign"] = module["main"].with_attr("Compiler", "npu")
    scale = Scale(3.0)
    result = scale(module)
    assert (scale.factor, scale.info.name) == (3.0, "Scale")
    assert structural_equal(result["main"].body, relay.exp(X) * 3.0) and result["foreign"].body.op.name == "exp"


def test_instruments_see_each_pass_and_may_veto_it(module):
    log = []

    @pass_instrument
    class Watcher:
        def should_run(self, mod, info):
            return info.name != "unwanted"

        def run_before_pass(self, mod, info):
            log.append(f"before {info.name}")

        def exit_pass_ctx(self):
            log.append("exit")

    passes = [logging_pass(log, "unwanted", 0), logging_pass(log, "wanted", 0, required=["InferType"])]
    with transform.PassContext(instruments=[Watcher(), PassTimingInstrument()]):
        transform.Sequential(passes)(module)
        assert [line.split(":")[0] for line in PassTimingInstrument.render().splitlines()] == [
            "sequential",
            "  InferType",
            "  wanted",
        ]
    assert log == ["before sequential", "before InferType", "before wanted", "wanted", "exit"]


def test_mistakes_are_named(module):
    with pytest.raises(baton.BatonError, match="returned NoneType"):
        transform.module_pass(lambda mod, _: None, 0, "forgetful")(module)
    with pytest.raises(baton.BatonError, match=r"IRModule\.from_expr"):
        transform.InferType()(X)
    with pytest.raises(baton.BatonError, match=r"nearest is 'baton\.exact'"):
        transform.PassContext(config={"baton.exakt": True})
    with pytest.raises(TypeError, match="call it"):
        transform.Sequential([transform.InferType])
