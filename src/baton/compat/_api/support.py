"""`tvm.support`."""

from baton.compat._api.target import codegen


def libinfo() -> dict[str, str]:
    """The switches of TVM's build that scripts ask about before they choose a target."""
    absent = "CUDA CUDNN CUBLAS ROCM OPENCL VULKAN METAL HEXAGON MKL DNNL NNPACK RPC"
    switches = {f"USE_{name}": "OFF" for name in absent.split()} | {"USE_LLVM": "ON", "USE_MICRO": "ON"}
    return switches | {"LLVM_VERSION": str(codegen.llvm_version_major())}
