"""`tvm.rpc`. There is only the session that needs no network."""

from baton.relay.backend import LocalSession
