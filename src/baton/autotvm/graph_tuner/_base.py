"""Constants of the graph tuner."""

INVALID_LAYOUT_TIME = 1e10  # The seconds of a conversion that cannot be done.
OPT_OUT_OP = ["layout_transform"]  # Operators that are looked through when inputs are counted.
