"""`tvm.meta_schedule`, which is `baton.meta_schedule`."""
