"""PyTorch modules, exported programs and .pt2 files. Importing this package imports torch."""

from baton.errors import UnsupportedError

try:
    import torch  # noqa: F401
except ImportError as error:
    raise UnsupportedError(f"PyTorch models need torch: pip install 'baton-compiler[torch]' ({error})") from error

from baton.formats.torch import elementwise, images, indexing, layers, recurrent, reductions, tensors  # noqa: F401
from baton.formats.torch.archive import read
from baton.formats.torch.program import from_program
from baton.formats.torch.tracing import from_module

__all__ = ["from_module", "from_program", "read"]
