"""Every converter against onnxruntime. The cases are in `cases/`, one file for each family."""

import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest
from frontends.onnx.case import check_against_onnxruntime

from baton.frontends.onnx.registry import CONVERTERS, full_name

FAMILIES = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("cases"))])]
CASES = [case for family in FAMILIES for case in import_module(f"frontends.onnx.cases.{family}").CASES]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(dict.fromkeys(n.op_type for n in case.graph.node)))
def test_converter_agrees_with_onnxruntime(case):
    for opset in case.opsets:
        print("opset", opset)
        check_against_onnxruntime(*case.build(opset), equivalent=case.build(opset, case.same_as)[0])


def test_every_converter_has_a_case():
    registered = {(op_type, since) for op_type, versions in CONVERTERS.items() for since in versions}
    covered = {
        (name, max(since for since in CONVERTERS[name] if since <= opset))
        for case in CASES
        for name in (full_name(node.op_type, node.domain) for node in case.graph.node)
        for opset in case.opsets
    }
    files = "test_classical.py", "test_quantized_lstm.py"  # These compare with onnxruntime in ways of their own.
    apart = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in files)
    is_apart = re.compile(r"ai\.onnx\.ml\.|com\.microsoft\.DynamicQuantizeLSTM").match
    covered |= {(name, since) for name, since in registered if is_apart(name) and name.split(".")[-1] in apart}
    assert registered - covered == set()
