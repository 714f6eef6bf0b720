"""A small ONNX model with its inputs, and the comparison with onnxruntime."""

import zlib
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from support import assert_close, onnx_model, random_array, run_onnxruntime

import baton

NEWEST_OPSET = 23  # onnxruntime lags behind onnx. An operator that is newer is run at the opset where it appears.
LAST_RUNNABLE_OPSET = 25  # Beyond it, `onnx.reference` stands in for onnxruntime.
ML = "ai.onnx.ml"  # The opsets of a case in this domain are versions of the domain.


@dataclass(frozen=True)
class Random:
    """A random input. A size given as `(name, size)` is declared as symbolic."""

    shape: tuple
    dtype: str
    within: tuple | None

    def draw(self, rng):
        shape = [size[1] if isinstance(size, tuple) else size for size in self.shape]
        if self.within:
            return np.asarray(rng.uniform(*self.within, shape)).astype(self.dtype)
        return random_array(rng, shape, self.dtype)

    @property
    def declared(self):
        return self.dtype, [size[0] if isinstance(size, tuple) else size for size in self.shape]


def tensor(*shape, dtype="float32", within=None):
    return Random(shape, dtype, within)


@dataclass(frozen=True)
class Weight:
    value: Random | np.ndarray


def weight(*shape, dtype="float32", within=None):
    return Weight(Random(shape, dtype, within))


def fixed(value, dtype="float32"):
    return Weight(np.asarray(value, dtype))


def ints(*values):
    return fixed(values, "int64")


@dataclass(frozen=True)
class Case:
    nodes: str
    values: dict = field(repr=False)
    since: int
    until: int
    same_as: str = ""  # Other nodes for the oracle to run, where it lacks the case's own.

    @property
    def graph(self):
        return onnx_model(self.nodes, {}, []).graph

    @property
    def opsets(self):
        """Each opset in the case's range at which one of its operators appears or changes."""
        changes = [VERSIONS.get((node.domain, node.op_type), {1}) for node in self.graph.node]
        first = max(self.since, *map(min, changes))
        last = max(first, self.until)
        return sorted({first} | {opset for versions in changes for opset in versions if first < opset <= last})

    def build(self, opset, nodes=""):
        """The model and its inputs. Whatever no node reads is an output."""
        rng = np.random.default_rng(zlib.crc32(self.nodes.encode()))
        inputs, declared, weights = {}, {}, {}
        for name, value in self.values.items():
            source = value.value if isinstance(value, Weight) else value
            array = source.draw(rng) if isinstance(source, Random) else source
            if isinstance(value, Weight):
                weights[name] = array
            else:
                inputs[name], declared[name] = array, source.declared if isinstance(source, Random) else array
        read = {name for node in self.graph.node for name in node.input}
        outputs = [name for node in self.graph.node for name in node.output if name and name not in read]
        domains = {node.domain for node in self.graph.node} - {""}
        model = onnx_model(nodes or self.nodes, declared, outputs, weights, NEWEST_OPSET if ML in domains else opset)
        model.opset_import.extend(onnx.helper.make_opsetid(name, opset if name == ML else 1) for name in domains)
        return model, inputs


def case(nodes, since=7, until=NEWEST_OPSET, same_as="", **values):
    """`nodes` is in ONNX's text syntax. The values are arrays or `tensor`s for inputs, and `Weight`s for the rest."""
    return Case(nodes, values, since, until, same_as)


VERSIONS = {}
for schema in onnx.defs.get_all_schemas_with_history():
    VERSIONS.setdefault((schema.domain, schema.name), set()).add(schema.since_version)


def run_reference(model, inputs):
    evaluator = ReferenceEvaluator(model)
    return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))


def as_arrays(actual, expected):
    """Lists of maps, which must have the same keys, become matrices."""
    if not isinstance(expected, list):
        return actual, expected
    assert list(map(list, actual)) == list(map(list, expected))
    return [np.float32([[*row.values()] for row in rows]) for rows in (actual, expected)]


def check_against_onnxruntime(model, inputs, compiled=None, tolerance=None, equivalent=None):
    compiled = compiled or baton.compile(model, threads=2)
    oracle = run_onnxruntime if model.opset_import[0].version <= LAST_RUNNABLE_OPSET else run_reference
    actual, expected = compiled.run(inputs), oracle(equivalent or model, inputs)
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(*as_arrays(actual[name], expected[name]), tolerance)
