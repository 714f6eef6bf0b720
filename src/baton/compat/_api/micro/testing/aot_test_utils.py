"""`tvm.micro.testing.aot_test_utils`."""

from typing import Any

from baton.relay.testing.aot import AOT_DEFAULT_RUNNER, AOTTestRunner


def parametrize_aot_options(test: Any) -> Any:
    """Run a test with each interface that there is."""
    import pytest

    choices = [(*choice, AOT_DEFAULT_RUNNER) for choice in (("packed", True), ("packed", False), ("c", True))]
    return pytest.mark.parametrize(["interface_api", "use_unpacked_api", "test_runner"], choices)(test)
