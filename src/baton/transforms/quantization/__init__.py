"""Turning float models into int8 ones."""
