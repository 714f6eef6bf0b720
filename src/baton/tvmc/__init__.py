"""The four steps of TVM's `tvmc` as Python calls: load, tune, compile and run."""

from baton.tvmc.autotuner import tune_model as tune
from baton.tvmc.compiler import compile_model as compile
from baton.tvmc.frontends import load_model as load
from baton.tvmc.model import TVMCException, TVMCModel, TVMCPackage, TVMCResult
from baton.tvmc.runner import run_module as run

__all__ = ["TVMCException", "TVMCModel", "TVMCPackage", "TVMCResult", "compile", "load", "run", "tune"]
