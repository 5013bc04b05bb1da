"""Starts one of our modules in another Python: `python -I boot.py PARENT_PID MODULE [ARG...]`.

The package is loaded by path. Putting its folder on `sys.path` would also expose the controller's
NumPy to an environment that has its own. Runs on Python 3.8.
"""

import importlib
import importlib.util
import os
import signal
import site
import sys

_PR_SET_PDEATHSIG = 1


def _die_with(parent: int) -> None:
    """See that this process ends with the controller, even while suspended or stuck in an engine.

    On Windows the controller's job object does it. On macOS a suspended process is hung up by the
    kernel when its process group is orphaned, and a running one is ended by the watcher below.
    """
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    elif sys.platform != "win32":
        import select
        import threading

        def watch() -> None:
            ended = select.kevent(parent, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT)
            select.kqueue().control([ended], 1)
            os.killpg(0, signal.SIGKILL)

        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        threading.Thread(target=watch, daemon=True).start()
    if sys.platform != "win32":
        try:
            os.kill(parent, 0)
        except ProcessLookupError:
            os._exit(1)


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
    _die_with(int(sys.argv[1]))
    _restore_user_packages()
    _load_package()
    importlib.import_module(sys.argv[2]).main(sys.argv[3:])
