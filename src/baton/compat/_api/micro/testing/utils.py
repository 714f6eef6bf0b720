"""`tvm.micro.testing.utils`."""

import json

from baton import relay
from baton.base import archives
from baton.base.files import PathLike
from baton.ir import IRModule, infer_types


def get_conv2d_relay_module() -> IRModule:
    """An int8 convolution of the inputs `data` and `weight`."""
    data = relay.var("data", shape=(1, 3, 64, 64), dtype="int8")
    weight = relay.var("weight", shape=(8, 3, 5, 5), dtype="int8")
    return infer_types(
        IRModule.from_expr(relay.nn.conv2d(data, weight, padding=2, kernel_size=(5, 5), out_dtype="int32"))
    )


def mlf_extract_workspace_size_bytes(mlf_tar_path: PathLike) -> int:
    modules = json.loads(archives.read(mlf_tar_path)["metadata.json"])["modules"]
    return sum(module["memory"]["functions"]["main"][0]["workspace_size_bytes"] for module in modules.values())
