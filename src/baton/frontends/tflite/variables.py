"""What a model keeps between runs: the variable tensors of recurrent layers, and resource variables.

Each has a current expression while the graphs are converted. One whose first value is read becomes a parameter, and
its last value an output.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.tflite.reader import Graph, Operation, Tensor
from baton.ir import Expr

RESOURCE = "resource"  # The element type of a handle. Here its value is a constant, the number of its variable.


class Resource(NamedTuple):
    container: bytes
    shared_name: bytes

    @classmethod
    def of(cls, handle: Operation) -> "Resource":
        return cls(handle.options["container"] or b"", handle.options["shared_name"] or b"")

    @property
    def name(self) -> str:
        return self.shared_name.decode(errors="replace") or "variable"


Variable = Tensor | Resource


class Kept(NamedTuple):
    name: str
    param: ir.Var
    last: Expr
    initial: Array


class Variables:
    def __init__(self, graphs: Sequence[Graph]) -> None:
        """`graphs` are those that each run may reach."""
        self.values: dict[Variable, Expr] = {}
        self._resources: list[Resource] = []
        self._starts: dict[ir.Var, tuple[Variable, Array]] = {}
        self._tensors = [tensor for graph in graphs for tensor in _variable_tensors(graph)]
        self._written = {*self._tensors, *(resource for graph in graphs for resource in _written_resources(graph))}

    def begin(self, initial: dict[Variable, Array]) -> None:
        """Start a run. A variable that no run writes is a constant, as a weight has to be."""
        for variable, value in initial.items():
            self.values[variable] = ir.Constant(value)
            if variable in self._written:
                self._declare(variable, value.shape, value)
        for tensor in self._tensors:
            zero = tensor.quantization.zero_points[0] if tensor.quantization else 0
            self._declare(tensor, tensor.shape, np.array(zero, tensor.dtype) if tensor.data is None else tensor.data)

    def _declare(self, variable: Variable, shape: Sequence[int], initial: Array) -> ir.Var:
        is_uniform = initial.size and initial.tobytes() == initial.flat[0].tobytes() * initial.size
        self.values[variable] = param = ir.var(variable.name, shape=shape, dtype=initial.dtype.name)
        self._starts[param] = variable, np.asarray(initial.flat[0]) if is_uniform else initial
        return param

    def resized(self, value: Expr, shape: Sequence[int]) -> Expr:
        """A state that starts blank and is not written yet suits any batch, not only the one that the file declares."""
        if not isinstance(value, ir.Var) or value not in self._starts or value.tensor_type.size == np.prod(shape):
            return value
        variable, initial = self._starts[value]
        return value if initial.ndim else self._declare(variable, shape, initial)

    def handle(self, resource: Resource) -> Expr:
        if resource not in self._resources:
            self._resources.append(resource)
        return ir.const(self._resources.index(resource), "int32")

    def resource(self, handle: Expr) -> Resource:
        if not isinstance(handle, ir.Constant):
            raise UnsupportedError("which variable it means depends on the values of the inputs")
        return self._resources[int(handle.value)]

    def read(self, resource: Resource) -> Expr:
        if resource not in self.values:
            raise FormatError(f"it reads the variable {resource.name!r} before anything is sure to have assigned it")
        return self.values[resource]

    def changing(self) -> dict[Variable, Expr]:
        """Those that a loop or a branch has to pass on."""
        return {variable: value for variable, value in self.values.items() if variable in self._written}

    def kept(self, results: Iterable[Expr]) -> list[Kept]:
        """The variables whose first values the `results` depend on, in this run or in a later one."""
        live: dict[ir.Var, Kept] = {}
        seen: dict[Expr, None] = {}
        waiting = list(results)
        while waiting:
            for node in ir.post_order(waiting.pop(), seen):
                seen[node] = None
                if isinstance(node, ir.Var) and node in self._starts:
                    variable, initial = self._starts[node]
                    live[node] = Kept(variable.name, node, last := self.values[variable], initial)
                    if last.checked_type != node.checked_type:
                        raise UnsupportedError(
                            f"its variable {variable.name!r} changes from {node.checked_type} to {last.checked_type}"
                        )
                    waiting.append(last)
        return [live[param] for param in self._starts if param in live]


def uses_variables(graphs: Iterable[Graph]) -> bool:
    operands = (tensor for graph in graphs for operation in graph.operations for tensor in operation.inputs)
    return any(tensor and (tensor.is_variable or tensor.dtype == RESOURCE) for tensor in operands)


def _variable_tensors(graph: Graph) -> list[Tensor]:
    """One that is an input of its graph, or a result of an operator, has the value that it is given."""
    operands = dict.fromkeys([*(tensor for op in graph.operations for tensor in op.inputs), *graph.outputs])
    variables = [tensor for tensor in operands if tensor and tensor.is_variable and tensor.dtype in dtypes.ALL]
    given = {*graph.inputs, *(tensor for operation in graph.operations for tensor in operation.outputs)}
    return [tensor for tensor in variables if tensor not in given]


def _written_resources(graph: Graph) -> set[Resource]:
    """A handle that goes to another graph counts as written."""
    handles = {out: Resource.of(op) for op in graph.operations if op.operator == "VAR_HANDLE" for out in op.outputs}
    taken = (tensor for op in graph.operations if op.operator != "READ_VARIABLE" for tensor in op.inputs)
    return {handles[tensor] for tensor in (*taken, *graph.outputs) if tensor in handles}
