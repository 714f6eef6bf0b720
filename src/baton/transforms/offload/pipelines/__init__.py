"""Splitting a program into the stages of a pipeline, which `runtime/pipeline.py` runs."""
