"""Transformations of the graph, one in each file. None alters its input.

Those that `compiler/pipeline.py` lists take a plain graph, and may make any operator. The others take whole programs,
and serve gradients, offload and `relay.transform`.
"""
