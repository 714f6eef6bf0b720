"""What older programs hand to `TaskExtractEnv.reset` for each operator that they name."""

from baton.ir import Op as _Op

OP2COMPUTE = {name: [_Op.get(f"nn.{name}")] for name in ("conv2d", "dense")}
