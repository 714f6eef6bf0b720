"""A model as a shared library with a C header."""
