"""Errors that a user can act on."""


class RbsampleError(Exception):
    """A failure with its cause in `message` and, where there is one, the cure in `advice`."""

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(f"{message}\n{advice}" if advice else message)
        self.message = message
        self.advice = advice


class UsageError(RbsampleError):
    """The options contradict each other or are out of range."""


class AttachError(RbsampleError):
    """A process or core file can't be profiled."""


class NoRubySeen(AttachError):
    """Sampling ended before a Ruby could be read, and none was refused."""


class RecordingError(RbsampleError):
    """An input file is not a profile that can be read."""


class OutputError(RbsampleError):
    """A result can't be written."""
