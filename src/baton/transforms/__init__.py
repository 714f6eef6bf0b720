"""A module in, a module out: gradients, quantization, offload to back ends, and tuning."""
