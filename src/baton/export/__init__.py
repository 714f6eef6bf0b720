"""What a module becomes: a compiled model (`compiling`), C, a shared library, or ONNX."""
