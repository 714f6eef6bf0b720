"""What a module becomes: a compiled model (`entry`), C, a shared library, or ONNX."""
