import zlib
from contextlib import closing

import pytest

from baton.base.workers import Pool

REQUESTS = {str(size): bytes(range(256)) * size for size in (0, 1, 1000, 3)}  # One outgrows a pipe.


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("killed", [False, True])
def test_every_request_is_answered_whatever_becomes_of_the_workers(workers, killed):
    with closing(Pool(zlib.compress)) as pool:
        for name, request in REQUESTS.items():
            pool.submit(name, request)
            pool.grow(workers)
        processes = [worker.process for worker in pool._workers]
        for process in processes if killed else ():
            process.kill()
        assert {name: zlib.decompress(answer) for name, answer in pool.answers()} == REQUESTS
    assert len(processes) == workers and all(process.returncode is not None for process in processes)


def test_an_error_in_a_worker_is_raised_here():
    with closing(Pool(zlib.decompress)) as pool, pytest.raises(zlib.error):
        pool.submit("damaged", b"not compressed")
        pool.grow(1)
        list(pool.answers())
