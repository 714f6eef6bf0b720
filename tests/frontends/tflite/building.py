"""Small .tflite files, and what LiteRT's reference kernels make of them."""

from dataclasses import dataclass, field

import numpy as np
import pytest

pytest.importorskip("tflite")
flatbuffers = pytest.importorskip("flatbuffers")
flexbuffers = pytest.importorskip("flatbuffers.flexbuffers")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
interpreter = pytest.importorskip("ai_edge_litert.interpreter")

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


@dataclass(eq=False)
class T:
    """A tensor. One without `data` that no operator gives is an input of the model."""

    shape: tuple = ()
    dtype: str = "float32"
    scale: object = None
    zero: object = 0
    axis: int = 0
    data: object = None
    variable: bool = False
    name: str = ""
    signature: tuple | None = None


def fixed(values, dtype="int32", **quantization):
    data = np.asarray(values, dtype)
    return T(data.shape, dtype, data=data, **quantization)


@dataclass
class Op:
    """`options` is the name of the options' table, less "Options", and its fields."""

    name: str
    inputs: list
    outputs: list
    options: tuple = ()
    intermediates: list = field(default_factory=list)


def build(*operators, outputs=None, inputs=()):
    numbers = {t: None for op in operators for t in (*inputs, *op.inputs, *op.outputs, *op.intermediates) if t}
    numbers = {t: number for number, t in enumerate(numbers)}
    made = {t for op in operators for t in (*op.outputs, *op.intermediates)}
    graph = schema.SubGraphT()
    graph.inputs = [n for t, n in numbers.items() if t.data is None and t not in made and not t.variable]
    graph.inputs = [numbers[t] for t in inputs] or graph.inputs
    graph.outputs = [numbers[t] for t in outputs or operators[-1].outputs]
    graph.tensors = [_tensor(t, number) for t, number in numbers.items()]
    graph.operators = [_operator(op, number, numbers) for number, op in enumerate(operators)]
    model = schema.ModelT()
    model.version, model.subgraphs = 3, [graph]
    model.operatorCodes = [_code(op.name) for op in operators]
    model.buffers = [schema.BufferT() for _ in range(len(numbers) + 1)]
    for t, number in numbers.items():
        if t.data is not None:
            model.buffers[number + 1].data = np.frombuffer(t.data.tobytes(), np.uint8)
    return _packed(model)


def edited(content, change):
    model = schema.ModelT.InitFromPackedBuf(content)
    change(model)
    return _packed(model)


def with_subgraphs(content, *others):
    def append(model):
        for other in map(schema.ModelT.InitFromPackedBuf, others):
            for tensor in other.subgraphs[0].tensors:
                tensor.buffer += len(model.buffers)
            for operator in other.subgraphs[0].operators:
                operator.opcodeIndex += len(model.operatorCodes)
            for part in ("buffers", "operatorCodes", "subgraphs"):
                getattr(model, part).extend(getattr(other, part))

    return edited(content, append)


def _packed(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _tensor(t, number):
    tensor = schema.TensorT()
    tensor.shape, tensor.type = list(t.shape), getattr(schema.TensorType, t.dtype.upper())
    tensor.name, tensor.buffer, tensor.isVariable = t.name or f"t{number}", number + 1, t.variable
    tensor.shapeSignature = t.signature and list(t.signature)
    if t.scale is not None:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = np.atleast_1d(t.scale).tolist()
        tensor.quantization.zeroPoint = np.broadcast_to(t.zero, np.size(t.scale)).tolist()
        tensor.quantization.quantizedDimension = t.axis
    return tensor


def _operator(op, number, numbers):
    operator = schema.OperatorT()
    operator.opcodeIndex = number
    operator.inputs, operator.outputs = [numbers.get(t, -1) for t in op.inputs], [numbers[t] for t in op.outputs]
    operator.intermediates = [numbers[t] for t in op.intermediates]
    if op.options and isinstance(op.options, bytes):
        operator.customOptions = list(op.options)
    elif op.options:
        table, fields = op.options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
        operator.builtinOptions = getattr(schema, f"{table}OptionsT")()
        assert fields.keys() <= vars(operator.builtinOptions).keys()
        vars(operator.builtinOptions).update(fields)
    return operator


def _code(name):
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.version = 2 if name == "BROADCAST_TO" else 1
    code.customCode = None if hasattr(schema.BuiltinOperator, name) else name
    return code


def draw(rng, shape, dtype):
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if np.dtype(dtype).kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    limits = np.iinfo(dtype if np.dtype(dtype).itemsize <= 2 else "int8")
    return np.asarray(rng.integers(limits.min, limits.max + 1, shape), dtype)


class Reference:
    def __init__(self, content, shapes=None):
        resolver = interpreter.OpResolverType.BUILTIN_REF
        self.engine = interpreter.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
        for entry in self.engine.get_input_details():
            if entry["name"] in (shapes or {}):
                self.engine.resize_tensor_input(entry["index"], shapes[entry["name"]])
        self.engine.allocate_tensors()

    def random_inputs(self, rng):
        entries = self.engine.get_input_details()
        return {e["name"]: draw(rng, tuple(e["shape"]), np.dtype(e["dtype"]).name) for e in entries}

    def run(self, inputs):
        for entry in self.engine.get_input_details():
            self.engine.set_tensor(entry["index"], inputs[entry["name"]])
        self.engine.invoke()
        return {e["name"]: self.engine.get_tensor(e["index"]) for e in self.engine.get_output_details()}
