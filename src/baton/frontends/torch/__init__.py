"""PyTorch modules, exported programs and .pt2 files. Importing this package imports torch."""

from baton.base.errors import UnsupportedError

try:
    import torch  # noqa: F401
except ImportError as error:
    raise UnsupportedError(f"PyTorch models need torch: pip install 'baton-compiler[torch]' ({error})") from error

from baton.frontends.torch import elementwise, images, indexing, layers, recurrent, reductions, tensors  # noqa: F401
from baton.frontends.torch.archive import read
from baton.frontends.torch.modules import from_module
from baton.frontends.torch.program import from_program

__all__ = ["from_module", "from_program", "read"]
