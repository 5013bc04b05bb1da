"""A revision is read whole, and the user's repository stays as it was."""

import shutil
import signal
from pathlib import Path

import pytest
from support.mocks import doubling_model, start, wait_until
from support.repositories import BENCH, commit, git, snapshot, work_of, write_files

import inferdyno
from inferdyno.host.git import Repository
from inferdyno.spec.history import Checkout


@pytest.fixture
def repository(tmp_path, monkeypatch):
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    commit({"a.txt": "one"}, "First")
    return Repository.around(Path.cwd())


def test_a_checkout_has_its_submodule_and_leaves_no_trace(repository, tmp_path):
    commit({"inner.txt": "old"}, folder=tmp_path / "library")
    git("submodule", "add", tmp_path / "library", "library")
    first = commit({"sp ace/é.txt": "two"})
    commit({"inner.txt": "new"}, folder="library")
    write_files({"a.txt": "staged", ".git/hooks/post-index-change": "#!/bin/sh\ntouch hooked"})
    git("add", "a.txt")
    git("config", "core.splitIndex", "true")
    Path(".git/hooks/post-index-change").chmod(0o755)
    before = snapshot()
    repository.check_out(first, tmp_path / "out")
    assert repository.state() == Checkout(first, "main", dirty=True)
    assert snapshot() == before
    names = ("a.txt", "sp ace/é.txt", "library/inner.txt")
    assert [(tmp_path / "out" / name).read_text() for name in names] == ["one", "two", "old"]
    assert not list(tmp_path.rglob("hooked"))


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_a_model_comes_with_its_lfs_content_although_ci_skips_it(repository, monkeypatch):
    git("lfs", "install", "--local")
    commit({".gitattributes": "*.onnx filter=lfs -text"})
    Path("models").mkdir()
    first = commit({"models/m.onnx": Path(doubling_model(Path("models/m.onnx"))).read_bytes()})
    assert git("show", "HEAD:models/m.onnx").startswith("version https://git-lfs")
    doubling_model(Path("models/m.onnx"), factor=3)
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    run = inferdyno.compare("models/m.onnx", git="main", same_outputs=True, time=0.01)
    assert [row.model for row in run.results] == [f"models/m.onnx@{first[:8]}", "models/m.onnx"]
    assert "differs from the base by 0.5" in run.gates[0].message


def test_a_shallow_clone_gets_a_command_that_mends_it(repository, tmp_path):
    git("switch", "--create", "change")
    commit({"a.txt": "two"})
    commit({"a.txt": "three"})
    git("clone", "--depth=1", repository.root.as_uri(), tmp_path / "clone")
    clone = Repository(tmp_path / "clone")
    with pytest.raises(inferdyno.UsageError, match="shallow") as refusal:
        clone.commit("main")
    _, *words = str(refusal.value).partition("Run: ")[2].replace("'", "").split()
    git(*words, folder=clone.root)
    assert [one.subject for one in clone.between("main", "HEAD")] == ["First", *["Change it"] * 2]


def test_a_range_follows_the_main_line(repository):
    git("switch", "--create", "side")
    commit({"b/b.txt": "1"}, "On the side")
    git("switch", "main")
    commit({"a.txt": "two"}, "")
    git("merge", "--no-ff", "--message=Merge", "side")
    assert [one.subject for one in repository.between("main~2", "main")] == ["First", "", "Merge"]
    assert [one.subject for one in repository.between("main~2", "main", ["b"])] == [
        "First",
        "Merge",
    ]
    with pytest.raises(inferdyno.UsageError, match=git("rev-parse", "--short=12", "main~2")):
        repository.between("side", "main")
    for first, message in (
        ("main", "no ancestor"),
        ("--all", "no revision"),
        ("v9", "no revision"),
    ):
        with pytest.raises(inferdyno.UsageError, match=message):
            repository.between(first, "main~1")


def test_both_sides_of_one_commit_and_an_untracked_model_are_said(repository):
    commit({"b.py": BENCH, "shop.py": work_of(1)})
    run = inferdyno.compare("b.py:setup", git="main", dry_run=True)
    assert [warning.code for warning in run.warnings] == ["same-commit"]
    with pytest.raises(inferdyno.UsageError, match=r"has no m\.onnx"):
        inferdyno.compare(doubling_model(Path("m.onnx")), git="main")


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs signals")
@pytest.mark.parametrize(("ending", "command"), [("SIGINT", "history"), ("SIGKILL", "compare")])
def test_an_ended_run_leaves_the_repository_as_it_was(repository, tmp_path, ending, command):
    stuck = f"import time\nopen({str(tmp_path / 'began')!r}, 'w').close()\ntime.sleep(100)"
    commit({"b.py": BENCH, "shop.py": stuck})
    commit({"a.txt": "two"})
    write_files({"a.txt": "mine"})
    status, before = git("status", "--porcelain"), snapshot()
    # A shell's background job ignores SIGINT, and so would its children.
    listening = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start(command, "b.py:setup", "--git", "HEAD~1..", **listening) as process:
        wait_until((tmp_path / "began").exists)
        process.send_signal(getattr(signal, ending))
        _, messages = process.communicate()
    assert {k: v for k, v in snapshot().items() if not k.startswith("inferdyno-runs")} == before
    assert git("status", "--porcelain") == status
    assert ending == "SIGKILL" or "history b.py:setup --git 'HEAD~1..' --resume" in messages
