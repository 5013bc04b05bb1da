"""The `inferdyno` program, and `python -m inferdyno`."""

import sys
import traceback

_NO_RESULT, _INTERRUPTED = 4, 130


def start() -> None:
    """Imports take long enough for a Ctrl-C to land in them."""
    try:
        from inferdyno.cli.main import main

        main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception:  # Python's own status for a bug, 1, would read as `slower`.
        try:
            traceback.print_exc()
        finally:
            sys.exit(_NO_RESULT)


if __name__ == "__main__":
    start()
