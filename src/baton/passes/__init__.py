"""Transformations of the graph, one in each file. None alters its input."""
