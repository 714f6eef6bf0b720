"""`tvm.topi`. Every kind of CPU has the generic computes and schedules."""

from baton.compat._api.topi import cpu as arm_cpu
from baton.compat._api.topi import cpu as x86
from baton.topi import utils as util
