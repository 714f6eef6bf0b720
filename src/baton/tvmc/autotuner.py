"""The second step, which may be left out."""

import os
from typing import Any

from baton.auto_scheduler.options import seconds_for
from baton.auto_scheduler.records import carry_over
from baton.base.errors import UnsupportedError
from baton.base.files import PathLike
from baton.base.precision import as_keywords
from baton.relay.backend.preparation import current_precision, for_compiler, prepare
from baton.te import targets
from baton.te.ignored import warn_ignored
from baton.transforms.tuning import tune as tuning
from baton.tvmc.model import TVMCModel


def tune_model(
    tvmc_model: TVMCModel,
    target: Any,
    tuning_records: PathLike | None = None,
    prior_records: PathLike | None = None,
    enable_autoscheduler: bool = False,
    rpc_key: str | None = None,
    hostname: str | None = None,
    port: int | str | None = 9090,
    trials: int = 10000,
    *,
    timeout: float = 20,
    seconds: float | None = None,
    **search_options: Any,
) -> str:
    """Run `baton.tune`, and give the path of the records. The search starts from `prior_records`.

    Its budget is `seconds`, or else a quarter of a second for each of the `trials`, from 10 to 600.
    """
    if rpc_key or hostname:
        raise UnsupportedError("Baton has no RPC; to tune on other machines, give baton.tune a Dask scheduler")
    warn_ignored("Baton has one search, its own", enable_autoscheduler=enable_autoscheduler, **search_options)
    path = tuning_records or tvmc_model.default_tuning_records_path()
    if prior_records:
        carry_over(prior_records, path)
    budget = seconds_for(trials) if seconds is None else seconds
    module = for_compiler(prepare(tvmc_model.mod, tvmc_model.params), target)
    tuning.tune(
        module,
        budget,
        output=path,
        target=targets.as_string(target),
        timeout=timeout,
        **as_keywords(current_precision()),
    )
    return os.fspath(path)
