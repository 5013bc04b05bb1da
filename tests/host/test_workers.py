"""The controller's end of a worker."""

import venv
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferdyno.host.environments import own_environment, python_of
from inferdyno.host.workers import Worker, WorkerError, ask_each
from inferdyno.spec.messages import Describe, ListEngines, Listing
from inferdyno.spec.target import Environment


def test_a_request_longer_than_a_pipe_holds_reaches_a_suspended_worker(tmp_path):
    with ThreadPoolExecutor(1) as pool, Worker(own_environment(), tmp_path / "log") as worker:
        worker.suspend()
        pool.submit(worker.send, Describe("x" * 200_000)).result(timeout=30)
        with pytest.raises(WorkerError, match="There is no engine"):
            worker.receive(30)


def test_each_environment_answers_for_itself_however_little_it_has(tmp_path):
    venv.create(tmp_path / "bare")
    bare = Environment("bare", str(python_of(tmp_path / "bare")))
    gone = Environment("gone", str(tmp_path / "python"))
    questions = [(place, ListEngines()) for place in (gone, bare, own_environment())]
    failure, without_numpy, ours = ask_each(questions, tuple[Listing, ...])
    assert (failure.status, "Could not start" in failure.reason) == ("unavailable", True)
    assert all("numpy" in listing.problem for listing in without_numpy)
    assert (ours[0].traits.name, ours[0].installed) == ("onnxruntime", True)
