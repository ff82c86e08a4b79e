"""One exception for each `fr_status`. Most are also the built-in one that a caller would expect."""


class Error(Exception):
    """The base of all that forerun raises, other than TypeError."""


class ArgumentError(Error, ValueError):
    """A value makes no sense, or the model is closed."""


class MalformedError(Error, ValueError):
    """A file, template, grammar or conversation is damaged or inconsistent."""


class UnsupportedError(Error):
    """The input is valid, but this release cannot run it."""


class NotFoundError(Error, FileNotFoundError):
    """There is no such file or repository, or no right to read it."""


class LimitError(Error, ValueError):
    """The input is past a documented limit, such as the context."""


class OutOfMemoryError(Error, MemoryError):
    """The job needs more memory than is free, or than its budget."""


class FileError(Error, OSError):
    """A read or a write failed."""


class NetworkError(Error, ConnectionError):
    """A download failed, or was needed while offline."""


class OutputError(Error, ValueError):
    """An answer has no value: it was cut off, or a validator refused it."""


BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: MalformedError,
    3: UnsupportedError,
    4: NotFoundError,
    5: LimitError,
    6: OutOfMemoryError,
    7: FileError,
    8: NetworkError,
}
