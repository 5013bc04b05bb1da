"""To be written."""

from cyclopts import App


def register(app: App, order: int) -> None:
    """Add the command."""
