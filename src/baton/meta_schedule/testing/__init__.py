"""Networks from which to make data sets of tasks."""

from baton.meta_schedule.testing import relay_workload

__all__ = ["relay_workload"]
