"""Passes over the functional language: normal forms, inlining and partial evaluation."""

__all__: list[str] = []
