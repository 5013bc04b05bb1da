"""The expected ways to end early. Any other exception in the controller is our own bug."""


class UsageError(Exception):
    """The user's mistake. The message names the cause and the fix, and needs no traceback."""


class UnsupportedError(Exception):
    """An engine or a conversion route cannot do what one case needs. The run goes on."""


class UnavailableError(Exception):
    """An engine, device or converter that one case needs is absent here. The run goes on."""
