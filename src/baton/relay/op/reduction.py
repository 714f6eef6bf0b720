"""Reductions and running totals."""

from baton.relay.op._building import builder

__all__ = ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum"]

sum = builder("sum")
mean = builder("mean")
prod = builder("prod")
max = builder("max")
min = builder("min")
all = builder("all")
any = builder("any")
argmax = builder("argmax")
argmin = builder("argmin")
