"""Cutting a program into subgraphs.

Relay's passes hand their decisions on as marks in the graph, and `baton.partition` keeps them in a
table. Both merge regions with `merging` and move them into functions with `outlining`.
"""
