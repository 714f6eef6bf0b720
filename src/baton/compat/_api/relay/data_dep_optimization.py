"""`tvm.relay.data_dep_optimization`. Tuning scripts import it unused; its sparse passes are not covered."""
