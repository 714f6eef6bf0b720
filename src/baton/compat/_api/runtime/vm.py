"""`tvm.runtime.vm`."""

from baton.relay.backend.executable import Executable
from baton.relay.backend.virtual_machine import VirtualMachine
