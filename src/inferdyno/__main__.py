"""The `inferdyno` program, and `python -m inferdyno`."""

import sys

_INTERRUPTED = 130


def start() -> None:
    """Imports take long enough for a Ctrl-C to land in them."""
    try:
        from inferdyno.cli.main import main

        main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    start()
