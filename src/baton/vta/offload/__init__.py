"""VTA as an offload back end."""
