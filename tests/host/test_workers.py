"""The controller's end of a worker."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from inferdyno.host.environments import own_environment
from inferdyno.host.workers import Worker, WorkerError
from inferdyno.spec.messages import Describe


def test_a_request_longer_than_a_pipe_holds_reaches_a_suspended_worker(tmp_path):
    with ThreadPoolExecutor(1) as pool, Worker(own_environment(), tmp_path / "log") as worker:
        worker.suspend()
        pool.submit(worker.send, Describe("x" * 200_000)).result(timeout=30)
        with pytest.raises(WorkerError, match="There is no engine"):
            worker.receive(30)
