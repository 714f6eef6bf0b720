"""The parts of `relay.backend` that only TVM has."""
