"""The logs, which are Baton's tuning records."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from baton.base.errors import warn
from baton.base.files import PathLike
from baton.compiler.options import scope
from baton.compiler.tuned import applying
from baton.compiler.tuning_records import TuningRecords, recording


@contextmanager
def ApplyHistoryBest(
    records: PathLike | Iterable[PathLike] | None, n_lines: int | None = None, include_compatible: bool = False
) -> Iterator[None]:
    """What is built inside follows the records of these logs. Scripts name a log before they have ever tuned."""
    logs = [records] if isinstance(records, str | os.PathLike) else list(records or ())
    for missing in (log for log in logs if not Path(log).exists()):
        warn(f"there is no log {missing}, so none of its tuning applies")
    found = [record for log in logs if Path(log).exists() for record in TuningRecords.load(log)]
    with applying(TuningRecords(found[:n_lines])) as chooser, scope(chooser):
        yield


def carry_over(prior: PathLike, path: PathLike) -> None:
    """Only for the workloads that `path` does not know, so that an old choice never overrules a newer one."""
    earlier, own = TuningRecords.load(prior), TuningRecords.load(path) if Path(path).exists() else ()
    known = {(record.setting, record.workload) for record in own}
    with recording(path) as write:
        for record in earlier:
            if (record.setting, record.workload) not in known:
                write(record)
