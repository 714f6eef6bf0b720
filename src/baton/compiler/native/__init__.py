"""A graph of fused groups as one native call: a kernel for each, their order, their memory, and the entry point."""
