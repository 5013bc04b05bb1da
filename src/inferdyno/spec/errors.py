"""The expected ways to end early. Any other exception in the controller is our own bug."""


class UsageError(Exception):
    """The user's mistake. The message names the cause and the fix, and needs no traceback."""


class UnsupportedError(Exception):
    """An engine or a conversion route cannot do what one case needs. The run goes on."""


class UnavailableError(Exception):
    """An engine, device or converter that one case needs is absent here. The run goes on."""


class MismatchError(Exception):
    """A worker itself saw that a case's outputs are wrong. The run goes on."""


class LanguageModelError(UsageError):
    """A language model was given where single calls are timed."""

    def __init__(self, source: str) -> None:
        super().__init__(
            f"{source} is a language model, whose speed is that of generating tokens. Measure it "
            "with `inferdyno generate`. To time one step, name an ONNX file of it."
        )
