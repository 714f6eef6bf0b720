"""From a module to a compiled model. Start at `models`, which sends it one of two ways.

A graph of operators goes through `driver`: the passes (`pipeline`), the order of its groups (`schedule`), a kernel for
each (`lower`, `kernel`, `cache`), and the one function that calls them (`memory`, `program`).

Any other program is run on what is known of it (`staging`, `tensors`), which leaves `statements`. Those become native
branches and loops where they can (`recursion`, `structuring`, `control`). The rest is gathered into graphs (`grouping`,
`regions`), calls of back ends (`subgraphs`), and the bytecode between them (`assembly`).

A user's own schedule is neither, and becomes a `procedure`.
"""
