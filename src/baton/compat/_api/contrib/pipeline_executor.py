"""`tvm.contrib.pipeline_executor`."""

from baton.relay.backend.pipeline_executor import PipelineConfig, PipelineExecutorFactoryModule, PipelineModule, build


def pipeline_executor_enabled() -> bool:
    return True
