"""Transformations of the graph, one in each file. None alters its input.

The compiler's own, which `compiler/pipeline.py` lists, take a plain graph and may make any operator. Those behind
`relay.transform` take whole programs, and leave only what a user can write. So some jobs have one of each:

    the compiler's    Relay's
    simplify          simplify_expr
    fold_scales       fold_scale_axis
    channels_last     convert_layout, change_layouts
    settle_shapes     dynamic_to_static
    inline            inline_globals
"""
