"""`tvm.contrib.pipeline_executor_build`."""

from baton.relay.backend.pipeline_executor import PipelineConfig, PipelineExecutorFactoryModule, build, export_library


def pipeline_executor_build_enabled() -> bool:
    return True
