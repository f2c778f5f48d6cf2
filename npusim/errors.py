"""Everything that npusim raises on purpose. Each message names the cause and, where there is one, the fix."""


class NpusimError(Exception):
    """The base of npusim's errors."""


class UsageError(NpusimError, ValueError):
    """An argument, option, input array or setting cannot be used."""


class MissingWeightsError(UsageError):
    """A payload came without its weights, so it can be timed but not run."""


class FormatError(NpusimError, ValueError):
    """A file is missing, cut, damaged or of a kind that npusim does not read."""


class HostError(NpusimError):
    """Vela or a reference interpreter refused or failed."""


class StreamError(NpusimError):
    """A command cannot be decoded or executed."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message, offset)
        self.message = message
        self.offset = offset

    def __str__(self) -> str:
        return f"stream offset {self.offset:#x}: {self.message}"


class UnsetRegisterError(StreamError):
    """An operation cannot be decoded, as a register that it uses was never written."""


class ParameterError(StreamError):
    """An operation's weights or scales are not those that it needs."""


class BranchError(StreamError):
    """A branch leads out of its stream, for which a U85 raises a branch fault."""


class HazardError(NpusimError):
    """A stream is well formed, but hardware would not reliably give one output for it."""
