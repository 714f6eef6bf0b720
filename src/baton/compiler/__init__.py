"""From a module to machine code. Start at `models`, which sends it one of two ways.

A graph of operators goes through `driver`: the `passes` that `pipeline` lists, and then `native`, which gives each
group a kernel from `kernels` and `codegen`, and writes the one function that calls them.

Any other program is cut by `vm` into such graphs, and the bytecode between them.
"""
