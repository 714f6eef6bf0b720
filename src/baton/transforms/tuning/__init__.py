"""Searching the templates' configs for a model, within a budget of time."""
