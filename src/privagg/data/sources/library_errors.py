"""Reports another library's failure to read the data as `InvalidInput`, without its message, which may quote a cell."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from privagg.errors import InvalidInput, PrivaggError

_CAUSES = {
    "a cell can't be converted to its column's type": r"conver|\bcast|pars(e|ing)|invalid input|mismatched dtypes",
    "a number or a time is out of range": r"out.of.(range|bounds)|overflow",
    "a division by zero": r"division by zero",
    "a file doesn't exist": r"no such file",
    "the connection or cursor is closed, or has no result": r"\bclosed\b|no open result|before execute|terminat",
    "a column doesn't exist": r"unable to find column|ColumnNotFound",
}
"""Each cause, with the pattern that identifies it in a library's message."""


@contextmanager
def translate_errors(name: str = "the data") -> Iterator[None]:
    try:
        yield
    except PrivaggError, MemoryError, Warning:
        raise
    except ImportError as error:
        raise InvalidInput(f"reading {name} requires the package {error.name}; install it") from None
    except BaseException as error:  # A panic in Polars isn't an `Exception`.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise InvalidInput(
            f"{name} couldn't be read: {_describe_cause(error)}; evaluate it with its own library for the details"
        ) from None


def _describe_cause(error: BaseException) -> str:
    kind, library = type(error).__name__, type(error).__module__.partition(".")[0].lstrip("_")
    raised = kind if library == "builtins" else f"{kind} from {library}"
    causes = (cause for cause, pattern in _CAUSES.items() if re.search(pattern, f"{kind} {error}", re.IGNORECASE))
    cause = getattr(error, "strerror", None) or next(causes, None)
    return f"{cause} ({raised})" if cause else raised
