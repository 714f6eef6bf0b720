"""The plumbing that whole programs lean on."""

import numpy as np
import onnx
from support import assert_close, onnx_model


def test_a_field_that_a_visitor_assigns_is_seen_by_it_alone(passes):
    passes("""
        import numpy as np, tvm
        from tvm import relay

        x = relay.var("x", shape=(2,))
        module = tvm.IRModule.from_expr(relay.negative(relay.nn.softmax(x)))
        text = str(relay.transform.SimplifyExpr()(module))

        class Naming(relay.ExprFunctor):
            def visit_var(self, var):
                return var.name_hint

            def visit_call(self, call):
                call.args = [self.visit(arg) for arg in call.args]
                call.depth = 1 + getattr(call.args[0], "depth", 0)
                return call

        for _ in range(2):
            outer = Naming().visit(module["main"].body)
            assert outer.depth == 2 and outer.args[0].args == ["x"]
            assert str(relay.transform.SimplifyExpr()(module)) == text
            relay.analysis.post_order_visit(module["main"], lambda node: [a.span for a in getattr(node, "args", ())])
        inner = outer.args[0]
        assert inner.attrs.get_str("axis") == -1
        inner.args = [relay.const(np.float32([0, 9]))]
        assert relay.create_executor("debug", module).evaluate()(np.zeros(2, "float32")).numpy().tolist() == [-0.5] * 2
        assert module["main"].body.args[0].args[0] is x and not hasattr(module["main"].body, "depth")
    """)


def test_kernels_as_the_tutorials_write_them(passes):
    passes("""
        import numpy as np, tvm
        from tvm import te
        from tvm.contrib import cblas, cc

        left, right = te.placeholder((96 / 32, 5), name="left"), te.placeholder((4, 5), name="right")
        product = cblas.matmul(left, right, transb=True)
        a, b = np.random.default_rng(0).random((3, 5), "float32"), np.arange(20, dtype="float32").reshape(4, 5)
        out = tvm.nd.empty((3, 4))
        tvm.build(te.create_schedule(product.op), [left, right, product])(tvm.nd.array(a), tvm.nd.array(b), out)
        np.testing.assert_allclose(out.numpy(), a @ b.T, rtol=1e-5)

        twice = te.compute(left.shape, lambda i, j: left[i, j] * 2)
        less = te.compute(left.shape, lambda i, j: twice[i, j] - 1)
        schedule = te.create_schedule(less.op)
        schedule[twice].compute_inline()
        kernel = tvm.build(schedule, [left, twice, less])
        schedule[less].split(less.op.axis[1], 2)
        kernel.save("kernel.o")
        cc.create_shared("kernel.so", ["kernel.o"])
        results = tvm.nd.empty((3, 5)), tvm.nd.empty((3, 5))
        tvm.runtime.load_module("kernel.so")(tvm.nd.array(a), *results)
        np.testing.assert_allclose([each.numpy() for each in results], [a * 2, a * 2 - 1], atol=1e-6)
    """)


def test_a_download_is_whole_or_absent_and_kept(passes):
    passes("""
        import http.server, os, pathlib, threading
        import pytest

        os.environ.update(TEST_DATA_ROOT_PATH="data", no_proxy="127.0.0.1")
        from tvm.contrib.download import download, download_testdata

        source = pathlib.Path("source").absolute()
        source.write_text("first")
        path = pathlib.Path(download_testdata(source.as_uri(), "copy", ["a", "b"]))
        source.write_text("the second")
        download(source.as_uri(), path)
        assert (path, path.read_text()) == (pathlib.Path("data/a/b/copy"), "first")
        download(source.as_uri(), path, size_compare=True)

        class HangsUp(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Length: 9\\r\\n\\r\\nhalf")

        server = http.server.HTTPServer(("127.0.0.1", 0), HangsUp)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(RuntimeError, match="only 4 of its 9 bytes"):
            download(f"http://127.0.0.1:{server.server_port}/", path, overwrite=True)
        assert path.read_text() == "the second" and list(path.parent.iterdir()) == [path]
    """)


def test_a_module_is_drawn_as_a_tree(passes):
    output = passes("""
        import tvm
        from tvm import relay
        from tvm.contrib import relay_viz

        x = relay.var("x")
        shared = relay.exp(x)
        module = tvm.IRModule({"main": relay.Function([x], relay.add(shared, shared))})
        relay_viz.RelayVisualizer(module).render()
        node, edges = relay_viz.DotVizParser().get_node_edges(call := relay.nn.softmax(x), {}, {call: "1", x: "0"})
        assert (node.type_name, node.detail, edges[0].start) == ("Call nn.softmax", "axis: -1", "0")
    """)
    assert output.splitlines() == [
        "@main",
        "`--Func",
        "   `--Call",
        "      |--add",
        "      |--Call",
        "      |  |--exp",
        "      |  `--Var(Input) name_hint: x",
        "      `--Call ...",
    ]


def test_a_script_calls_tvmc_as_a_module(passes, tmp_path):
    x = np.float32([[-1, 2], [3, -4], [5, 6]])
    model = onnx_model("y = Relu(x)", {"x": (x.dtype, (1, 2))}, ["y"], {})
    onnx.save(model, tmp_path / "net.onnx")
    np.savez(tmp_path / "in.npz", x=x)
    passes("""
        import subprocess, sys
        from tvm.driver.tvmc.main import _main

        command = [sys.executable, "-m", "tvm.driver.tvmc", "-v", "compile", "net.onnx", "--input-shapes", "x:[-1,2]"]
        subprocess.run([*command, "--target", "llvm -keys=cpu -num-cores=2", "--verbose"], check=True)
        assert _main(["run", "--inputs", "in.npz", "--output", "out.npz", "module.tar"]) == 0
    """)
    assert_close(np.load(tmp_path / "out.npz")["output_0"], np.maximum(x, 0))
