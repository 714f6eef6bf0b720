"""What `import tvm` gives."""


def test_a_script_with_older_spellings_runs_unchanged(python):
    source = """
        import sys
        import numpy as np
        import tvm
        from tvm import relay
        from tvm.contrib import graph_runtime, util
        from tvm.relay import transform
        from tvm.relay.op.tensor import add
        from tvm.runtime import container
        from tvm.te import Var

        @tvm.register_func("acme.double")
        def double(x):
            return 2 * x

        x = relay.var("x", shape=(tvm.tir.IntImm("int32", 3),))
        function = relay.Function([x], add(x, x)).with_attr("note", container.String("old"))
        function = function.with_attr("by", tvm.tir.StringImm("hand")).with_attr("n", tvm.tir.IntImm("int32", 1))
        function = transform.OptimizeOnExpr(function, transform.InferType())
        module = relay.Module()
        module["main"] = function
        with relay.build_config(opt_level=3):
            graph, library, params = relay.build(module, tvm.target.create("llvm"), params={})
        folder = util.tempdir()
        library.export_library(folder.relpath("net.so"))
        executor = graph_runtime.create(graph, tvm.runtime.load_module(folder.relpath("net.so")), tvm.context("llvm"))
        executor.set_input("x", tvm.nd.array(np.arange(3, dtype="float32")))
        executor.run()
        again = relay.create_executor("graph", module, ctx=tvm.cpu()).evaluate()(executor.get_output(0))
        assert isinstance(function.body.op, relay.op.Op) and function.attrs.by == "hand"
        print(sys.argv[1:], again.asnumpy(), tvm.get_global_func("acme.double")(21))
    """
    assert python(source, "-m", "baton.compat", "test_script.py", "--flag") == (0, "['--flag'] [0. 4. 8.] 42\n")


def test_a_missing_name_names_the_nearest(python):
    source = """
        import importlib.util
        import baton, baton.compat
        assert importlib.util.find_spec("tvm") is None
        baton.compat.install()
        import tvm.relay
        assert not hasattr(tvm.relay, "concatenat")
        slips = "tvm.relay.nn.conv2", "from tvm.relay import tranform", "import tvm.contrib.graph_executer"
        for line in (*slips, "tvm.tir.transform", "import tvm.contrib.cublas", "tvm.relay.nn.conv4d"):
            try:
                exec(line)
            except baton.BatonError as error:
                print(isinstance(error, ImportError), error)
    """
    assert python(source, "test_script.py")[1].splitlines() == [
        "False Baton has no tvm.relay.nn.conv2; the nearest that it has is tvm.relay.nn.conv2d",
        "True Baton has no tvm.relay.tranform; the nearest that it has is tvm.relay.transform",
        "True Baton has no tvm.contrib.graph_executer; the nearest that it has is tvm.contrib.graph_executor",
        "False Baton has no tvm.tir.transform",
        "True Baton has no tvm.contrib.cublas",
        "False Baton has no tvm.relay.nn.conv4d",
    ]


def test_the_pytest_plugin_supplies_fixtures_and_placeholders(python):
    source = """
        import pytest
        import tvm.testing
        from tvm.contrib.nowhere import helper

        size = tvm.testing.parameter(1, 2)
        number, square = tvm.testing.parameters((2, 4), (3, 9), (4, 16))

        def test_rows_go_together(number, square, size, target, dev):
            assert number**2 == square and (target, dev) == ("llvm", tvm.cpu())

        @tvm.testing.parametrize_targets("llvm", "cuda")
        def test_targets(target):
            with pytest.raises(tvm.TVMError, match="Baton has no tvm.contrib.nowhere.helper"):
                helper()

        @tvm.testing.requires_cuda
        def test_needs_a_gpu():
            assert False
    """
    status, output = python(source, "-m", "pytest", "-q", "-p", "baton.compat", "-p", "no:cacheprovider")
    assert status == 0 and "7 passed, 2 skipped" in output


def test_the_other_paths_and_older_keywords_of_tvm_lead_to_the_same_things(python):
    source = """
        import copy
        from importlib import import_module
        from baton.compat._submodules import SUBMODULES
        import numpy as np
        import tvm
        from tvm import relay
        from tvm.contrib.debugger import debug_runtime
        from tvm.relay.expr import Function
        from tvm.relay.op.nn.nn import softmax
        from tvm.relay.op.op_attrs import Conv2DAttrs, SoftmaxAttrs
        from tvm.relay.testing.config import ctx_list
        from tvm.relay.transform.transform import PlanDevices
        from tvm.target.target import Target

        for path in SUBMODULES:
            assert import_module(path).__all__ == import_module(path.rpartition(".")[0]).__all__, path
        assert tvm.runtime.params.load_param_dict is relay.load_param_dict
        assert tvm.target.target.stm32("stm32L4xx").mcpu == "cortex-m4"
        assert tvm.target.micro("mps3_an547", ["-march=armv8.1-m.main"]).mcpu == "cortex-m55"
        assert tvm.micro.testing.get_target("crt").kind.name == "c" and tvm.support.libinfo()["USE_CUDA"] == "OFF"
        joined, host = Target.canon_target_and_host("llvm -mcpu=x86-64", "llvm")
        assert joined.host is host and tvm.device(joined.get_target_device_type()) == tvm.cpu()
        assert tvm.driver.tvmc.shape_parser.parse_shape_string("a:[-1,3]") == {"a": [relay.Any(), 3]}
        assert tvm.__file__ and relay.expr_functor.Call is relay.Call and tvm.contrib.ndk.create_shared
        weighted = tvm.IRModule.from_expr(relay.var("a", shape=(2,)) * relay.var("w", shape=(2,)))
        weighted = relay.op.contrib.cmsisnn.partition_for_cmsisnn(weighted, {"w": np.ones(2, "float32")})
        assert "%w" not in relay.pretty_print(weighted)
        shared = np.zeros(2, "float32")
        tvm.contrib.dlpack.convert_func(lambda array: array.copyfrom(np.ones(2, "float32")), np.ndarray)(shared)
        assert shared.all()
        [(target, ctx)] = ctx_list()
        x = relay.var("x", shape=(2,))
        call = softmax(x)
        assert isinstance(call.attrs, SoftmaxAttrs) and not isinstance(call.attrs, Conv2DAttrs)
        assert relay.analysis.graph_equal(call, softmax(relay.var("y", shape=(2,))))
        assert isinstance(copy.deepcopy(tvm.te.var("n")), tvm.tir.Var)
        assert isinstance(tvm.te.placeholder((2,)), tvm.te.tensor.Tensor)
        assert tvm.DataType(x.checked_type.dtype).bits == 32 and not tvm.opencl(0).exist
        config = tvm.target.make_compilation_config(tvm.transform.PassContext(), Target(target))
        module = PlanDevices(config)(tvm.IRModule.from_expr(Function([x], call)))
        graph, lib, _ = relay.build(mod=module, target=target)
        executor = debug_runtime.create(graph, lib, ctx=ctx)
        executor.run(x=tvm.nd.array(np.zeros(2, "float32"), ctx=ctx))
        assert executor.get_output(0).asnumpy().tolist() == [0.5, 0.5]
    """
    status, output = python(source, "-m", "baton.compat", "test_script.py")
    assert status == 0, output


def test_a_spawned_process_has_the_alias_too(python):
    source = """
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context
        import tvm.relay

        def negated(module):
            return tvm.IRModule.from_expr(-module["main"].body)

        if __name__ == "__main__":
            x = tvm.relay.var("x", shape=(tvm.te.var("n"),))
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                result = pool.submit(negated, tvm.IRModule.from_expr(x + x)).result()
            tvm.ir.assert_structural_equal(result, tvm.IRModule.from_expr(-(x + x)))
    """
    status, output = python(source, "-m", "baton.compat", "test_script.py")
    assert status == 0, output
