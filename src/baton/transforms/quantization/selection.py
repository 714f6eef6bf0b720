"""Which layers are up for quantizing, and in whose arithmetic."""

from collections.abc import Iterable, Sequence

from baton import ir
from baton.base.errors import warn
from baton.compiler.passes.bindings import is_subgraph
from baton.compiler.vm.subgraphs import has_subgraphs
from baton.ir import IRModule, is_operator_call
from baton.runtime.backends import Arithmetic, Backend, backend_names
from baton.transforms.offload.partitioning.dataflow import host_functions
from baton.transforms.offload.partitioning.float_view import is_product
from baton.transforms.offload.partitioning.handoff import Handoff, takes_dequantize
from baton.transforms.offload.partitioning.support import Candidate, Withheld, listed
from baton.transforms.offload.partitioning.verdicts import Verdict
from baton.transforms.quantization.layers import FloatLayer, by_matrix
from baton.transforms.quantization.partitioned import integer_backend

_ASKED = "it was asked to"
_HOST = Arithmetic(row_scales=True)


class Selection:
    """Each layer is in `arithmetics`, or has one of the `reasons` to stay float. Later steps add more reasons.

    A back end that gets integers is asked later, about the form in which it would get the layers.
    """

    def __init__(
        self,
        module: IRModule,
        layers: Sequence[FloatLayer],
        backend: str | Backend | None,
        keep_float: Iterable[str] | None,
        every_layer: bool,
    ) -> None:
        self.layers = layers
        self.arithmetics: dict[FloatLayer, Arithmetic] = {}
        self.reasons: dict[FloatLayer, str] = {}
        names = listed(keep_float, "keep_float")
        known = {layer.name for layer in layers}
        self.withheld = withheld = Withheld([name for name in names if name not in known], module, "keep {!r} in float")
        self.device = device = None if backend is None else Candidate(backend)
        verdict = device and Verdict(ir.Tuple(module.functions.values()), device)
        on_host = every_layer or not has_subgraphs(module)
        for layer in layers:
            arithmetic = device.arithmetic if device else _arithmetic(layer.compiler)
            if layer.unsupported:
                self.reasons[layer] = layer.unsupported
            elif layer.name in names or withheld.reason(layer.call):
                self.reasons[layer] = _ASKED
            elif not (layer.compiler or on_host):
                self.reasons[layer] = "it is not offloaded"
            elif device and layer.compiler not in ("", device.name):
                self.reasons[layer] = f"it is offloaded to {layer.compiler}"
            elif (
                device
                and verdict
                and (arithmetic.qdq or layer.is_table)
                and (objection := verdict.objection(layer.call))
            ):
                self.reasons[layer] = f"{device.name} does not take it: {objection}"
            else:
                self.arithmetics[layer] = arithmetic
        # A table whose floats a layer needs anyway would only be stored twice.
        asked = [layer for layer in layers if self.reasons.get(layer) == _ASKED and not layer.is_convolution]
        for first, *others in by_matrix([*asked, *(layer for layer in self.arithmetics if layer.is_table)]):
            for table in others if first in asked else ():
                if table in self.arithmetics:
                    self.leave(table, f"it is tied to {first.name}")

    def leave(self, layer: FloatLayer, reason: str) -> None:
        self.reasons[layer] = reason
        del self.arithmetics[layer]

    @property
    def tolerance(self) -> float:
        return max((arithmetic.tolerance for arithmetic in self.arithmetics.values()), default=_HOST.tolerance)


def _arithmetic(compiler: str) -> Arithmetic:
    """A back end need not be present for its subgraphs to be quantized."""
    if not compiler:
        return _HOST
    return Candidate(compiler).arithmetic if compiler in backend_names() else Backend.arithmetic


def warn_of_objections(module: IRModule) -> None:
    """A subgraph now holds operators that its back end was never asked about."""
    for name, function in module.functions.items():
        if (
            not is_subgraph(function)
            or integer_backend(function)
            or (compiler := str(function.attrs["Compiler"])) not in backend_names()
        ):
            continue
        nodes, candidate = ir.post_order(function.body, enter_functions=False), Candidate(compiler)
        calls = (node for node in nodes if is_operator_call(node))
        if objection := next(filter(None, map(candidate.objection, calls)), None):
            problem = f"{compiler} may not be able to run {name.name_hint} any more ({objection})"
            warn(f"{problem}; quantize with backend={compiler!r} first, and partition then")
            return


def warn_of_floats(module: IRModule, device: Candidate) -> None:
    """Partitioning would not give the back end the integers that were made for it."""
    if device.arithmetic.qdq and not takes_dequantize(device):
        problem = (
            f"{device.name} declares no integer arithmetic and does not take qnn.dequantize, so it will get floats"
        )
        warn(f"{problem}; give it a baton.Arithmetic")
    for _, function in host_functions(module) if device.gets_integers else ():
        reasons = Handoff(function.body, device, lambda call: None).reasons
        if missed := [call for call in reasons if is_product(call)]:
            problem = f"{device.name} does not take the layer {missed[0].span or ''} now that it is quantized"
            warn(f"{problem}: {reasons[missed[0]]}")
