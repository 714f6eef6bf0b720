import os
import shutil
import tempfile

from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before anything imports onnxruntime.
os.environ["BATON_VERIFY"] = "1"

# Seeded, so that a run is repeatable. HYPOTHESIS_PROFILE=thorough searches afresh, and for longer.
COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=10, derandomize=True, **COMMON)
settings.register_profile("thorough", max_examples=100, **COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_configure(config):
    """Keep the user's kernel cache out of it."""
    if not hasattr(config, "workerinput"):
        os.environ["BATON_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="baton-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
