"""Every converter against onnxruntime. The cases are in `cases/`, one file for each family."""

import pkgutil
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


@pytest.mark.parametrize("case", [case for case in CASES if "DynamicQuantizeLSTM" in case.nodes])
def test_a_quantized_lstm_is_close_to_one_that_rounds_its_data(case):
    check_against_onnxruntime(*case.build(case.since), tolerance=2e-2)


def test_every_converter_has_a_case():
    registered = {(op_type, since) for op_type, versions in CONVERTERS.items() for since in versions}
    covered = {
        (name, max(since for since in CONVERTERS[name] if since <= opset))
        for case in CASES
        for name in (full_name(node.op_type, node.domain) for node in case.graph.node)
        for opset in case.opsets
    }
    assert registered - covered == set()
