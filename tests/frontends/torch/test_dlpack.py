import subprocess
import sys

import numpy as np
import pytest
from frontends.torch.eager import seeded, torch

import baton
from baton import ir
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import gather


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__ = lambda: tensor.__dlpack__()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_pass_in_and_out_without_a_copy(dtype):
    x, tensor = ir.var("x", shape=(2, 3), dtype=dtype), seeded(2, 3).to(getattr(torch, dtype))
    model = baton.compile(ir.IRModule.from_expr(x + x))
    for given in (tensor, torch.nn.Parameter(tensor), OnlyDLPack(tensor)):
        assert gather([TensorSpec("x", (2, 3), dtype)], {"x": given})[0].ctypes.data == tensor.data_ptr()
    for given in (tensor, tensor.t().contiguous().t()):
        [output] = model.run({"x": given}).values()
        result = torch.from_dlpack(output)
        assert isinstance(output, np.ndarray) and result.data_ptr() == output.ctypes.data
        assert torch.equal(result, tensor * 2)
    with pytest.raises(baton.BatonError, match="input 'x'"):
        model.run({"x": tensor.to("meta")})


def test_baton_works_without_torch():
    program = "import sys; sys.modules['torch'] = None; import baton, baton.relay; baton.compile; baton.from_torch(0)"
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "UnsupportedError: PyTorch models need torch: pip install 'baton-compiler[torch]'" in errors
