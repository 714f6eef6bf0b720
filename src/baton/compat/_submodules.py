"""TVM's modules whose names their package shows too. Baton keeps those names in the package alone."""

_BY_PACKAGE = {
    "auto_scheduler": "cost_model dispatcher measure measure_record relay_integration search_policy",
    "autotvm.graph_tuner": "base_graph_tuner dynamic_programming_tuner pbqp_tuner",
    "autotvm.tuner": "ga_tuner gridsearch_tuner xgboost_tuner",
    "relay.analysis": "feature",
    "relay.op.vision": "multibox nms rcnn yolo",
    "relay.vision": "multibox nms rcnn yolo",
    "rpc": "client",
    "runtime": "object object_generic params",
    "runtime.executor": "aot_executor",
    "target": "compilation_config virtual_device",
    "te": "tag tensor_intrin",
    "tir": "function generic",
    "topi": "broadcast math scan scatter tensor",
    "topi.arm_cpu": "conv2d conv2d_transpose depthwise_conv2d group_conv2d injective pooling",
    "topi.generic": "conv2d default extern injective nn sort",
    "topi.image": "resize",
    "topi.nn": "conv1d_transpose conv2d_transpose conv3d conv3d_transpose depthwise_conv2d elemwise "
    "local_response_norm loss",
    "topi.x86": "conv1d conv2d conv2d_transpose conv3d conv3d_transpose dense depthwise_conv2d group_conv2d injective "
    "nn pooling reduction",
}

SUBMODULES = frozenset(f"tvm.{package}.{name}" for package, names in _BY_PACKAGE.items() for name in names.split())
