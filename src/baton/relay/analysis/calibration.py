"""The tensors that enter and leave the subgraphs of a partitioned module."""

from collections.abc import Mapping
from typing import Any

from baton.ir import GlobalVar, IRModule
from baton.runtime.ndarray import NDArray

__all__ = ["get_calibration_data"]


def get_calibration_data(mod: IRModule, data: Mapping[str, Any]) -> dict[GlobalVar, dict[str, list[NDArray]]]:
    """Run `main` on `data`, and give the "inputs" and "outputs" of each global function with a `Compiler` attribute.

    Tuples are flattened. A subgraph that runs several times lists the tensors of one call after those of another, and
    one that does not run lists none. Baton compiles the subgraphs itself, so their back ends need not be present.
    """
    from baton.transforms.offload.calibration.recording import record

    return {
        name: {side: [NDArray(array.copy()) for array in arrays] for side, arrays in sides.items()}
        for name, sides in record(mod, data).items()
    }
