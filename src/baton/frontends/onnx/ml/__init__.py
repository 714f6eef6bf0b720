"""The domain `ai.onnx.ml`. Where its specification is vague, the converters do as onnxruntime does."""

from baton.frontends.onnx.ml import encoders, features, linear, svm, trees

__all__ = ["encoders", "features", "linear", "svm", "trees"]
