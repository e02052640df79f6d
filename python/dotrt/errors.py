"""dotrt's exceptions: one for each error code of the C library."""


class Error(Exception):
    """The base of dotrt's errors."""


class InvalidError(Error, ValueError):
    """The program or the call is wrong."""


class UnsupportedError(Error, NotImplementedError):
    """The input is valid, but outside dotrt's scope or limits."""


class UnavailableError(Error):
    """A device or a library is missing."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has too little memory."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class MismatchError(Error):
    """A check of values failed, such as the one that DOTRT_CHECK_NUMERICS turns on."""


class DeviceError(Error):
    """The driver or a library reported a failure."""


def _class_of(code: int) -> type[Error]:
    """The extension module calls this. The classes are in the order of dotrt_code."""
    return (
        InvalidError,
        UnsupportedError,
        UnavailableError,
        OutOfMemoryError,
        FileError,
        MismatchError,
        DeviceError,
    )[code - 1]
