"""Starts one of our modules in another Python: `python -I boot.py PARENT_PID MODULE [ARG...]`.

The package is loaded by path. Putting its folder on `sys.path` would also expose the controller's
NumPy to an environment that has its own. Runs on Python 3.8.

On Linux, `boot.py PARENT_PID --keep COMMAND...` is the keeper that such a process runs under.
"""

import contextlib
import importlib
import importlib.util
import os
import signal
import site
import sys

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36


def _exit_if_gone(parent: int) -> None:
    try:
        os.kill(parent, 0)
    except ProcessLookupError:
        os._exit(1)


if sys.platform == "linux":
    import ctypes

    _prctl = ctypes.CDLL(None).prctl

    def _die_with(parent: int) -> None:
        """Die with the keeper. Until then adopt orphans, so that even a daemon is a descendant."""
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        _exit_if_gone(parent)

    def _keep(parent: int, command: "list[str]") -> None:
        """Run a command until it or the controller ends, and then kill all that it started.

        Its orphans come to this process, which is never suspended. A bare fork would be quicker,
        but would take the pages that Python only starts up with out of every memory figure.
        """
        passed_on = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, passed_on)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGHUP)
        _exit_if_gone(parent)
        try:
            child = os.posix_spawnp(command[0], command, os.environ, setsigmask=mask)
        except OSError as error:
            sys.exit(f"Could not start {command[0]}: {error.strerror}.")
        signal.signal(signal.SIGHUP, lambda *_: os.kill(child, signal.SIGKILL))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: os.kill(child, received))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, passed_on)
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        signal.pthread_sigmask(signal.SIG_BLOCK, passed_on)  # Its id is free once it is reaped.
        status = os.waitpid(child, 0)[1]
        end_descendants()
        end_as(status)

    def end_descendants() -> None:
        """Return when none is left that we may kill."""
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)  # Most often there is none, and this raises.
            if "inferdyno" not in sys.modules:
                _load_package()
            from inferdyno.process_tree import descendants

            killed = [0]
            while killed:
                killed = []
                for pid in descendants(os.getpid()):
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
                        killed.append(pid)
                # Parents come first, so each is ours by its turn, unless its parent is root's.
                for pid in killed[:]:
                    try:
                        os.waitpid(pid, 0)
                    except ChildProcessError:
                        killed.remove(pid)

    def end_as(status: int) -> None:
        """End this process in the way that a status from `waitpid` describes."""
        if os.WIFSIGNALED(status):
            number = os.WTERMSIG(status)
            _prctl(_PR_SET_DUMPABLE, 0)  # Our core would replace the one that matters.
            if number != signal.SIGKILL:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            os.kill(os.getpid(), number)
        os._exit(os.WEXITSTATUS(status))

elif sys.platform == "win32":

    def _die_with(parent: int) -> None:
        """The controller's job object sees to it."""

else:

    def _die_with(parent: int) -> None:
        """See that this process group ends with the controller, even while suspended.

        The kernel hangs up a suspended group when it is orphaned. A running one needs the watcher.
        """
        import select
        import threading

        def watch() -> None:
            ended = select.kevent(parent, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT)
            select.kqueue().control([ended], 1)
            os.killpg(0, signal.SIGKILL)

        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        threading.Thread(target=watch, daemon=True).start()
        _exit_if_gone(parent)


def _restore_user_packages() -> None:
    """`-I` hides `pip install --user`, which is where a system Python often has its engine."""
    folder = site.getusersitepackages()
    if sys.prefix == sys.base_prefix and os.path.isdir(folder):
        packages = [i for i, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(packages[0] if packages else len(sys.path), folder)


def _load_package() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.util.spec_from_file_location(
        "inferdyno", os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules["inferdyno"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["inferdyno"])


if __name__ == "__main__":
    if sys.version_info < (3, 8):  # noqa: UP036
        sys.exit("inferdyno needs Python 3.8 or newer in an engine's environment.")
    if sys.platform == "linux" and sys.argv[2] == "--keep":
        _keep(int(sys.argv[1]), sys.argv[3:])
    _die_with(int(sys.argv[1]))
    _restore_user_packages()
    _load_package()
    importlib.import_module(sys.argv[2]).main(sys.argv[3:])
