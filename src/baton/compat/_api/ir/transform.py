"""`tvm.transform`."""

from baton.relay.transform import ModulePass, Pass, PassContext, PassInfo, PrintIR, Sequential, module_pass
