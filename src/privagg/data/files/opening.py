"""Opens a path or standard input, and detects its compression and format from their signatures."""

import bz2
import errno
import gzip
import lzma
import re
import shutil
import signal
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from functools import partial
from os import fspath
from pathlib import Path
from typing import Any, BinaryIO, cast

import polars as pl

from privagg.data.files.delimited import open_delimited
from privagg.data.files.json_lines import is_json_lines, open_json_lines
from privagg.data.files.npy import open_npy
from privagg.data.files.options import FileOptions
from privagg.data.files.parquet import open_parquet
from privagg.data.files.paths import PARQUET_SIGNATURE, STANDARD_INPUT, format_path
from privagg.data.files.statistical import open_statistical
from privagg.data.files.table import FilePath, Notify, OpenFile, Table
from privagg.data.files.workbook import open_workbook
from privagg.errors import Arg, InvalidInput, Message

_SIGNATURE_BYTES = 32
_COMPRESSIONS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_BINARY_FORMATS: dict[bytes, tuple[str, Callable[[OpenFile], Table]]] = {
    rb"\x93NUMPY": (".npy", open_npy),
    PARQUET_SIGNATURE + rb"\x15": ("Parquet", open_parquet),
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": ("workbook", open_workbook),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0": ("Stata", partial(open_statistical, suffix=".dta")),
    rb"\$FL[23]@\(#\)": ("SPSS", partial(open_statistical, suffix=".sav")),
    rb"\0{12}\xc2\xea\x81\x60": ("SAS", partial(open_statistical, suffix=".sas7bdat")),
    rb"HEADER RECORD\*{7}LIB": ("SAS transport", partial(open_statistical, suffix=".xpt")),
}


def open_table(file: OpenFile) -> Table:
    if decompress := _match_signature(file.stream, _COMPRESSIONS):
        file.stream = decompress(file.stream)
    if binary_format := _match_signature(file.stream, _BINARY_FORMATS):
        file.facts["format"], open_format = binary_format
        if decompress:  # These formats need random access.
            file.stream = _copy_to_temp_file(file.stream, file.on_close)
        return open_format(file)
    is_json = is_json_lines(file)
    file.facts["format"] = "JSON Lines" if is_json else "delimited text"
    return open_json_lines(file) if is_json else open_delimited(file)


def _match_signature[T](stream: BinaryIO, choices: dict[bytes, T]) -> T | None:
    stream.seek(0)
    start = stream.read(_SIGNATURE_BYTES)
    stream.seek(0)
    return next((choice for signature, choice in choices.items() if re.match(signature, start)), None)


def _copy_to_temp_file(stream: BinaryIO, stack: ExitStack) -> BinaryIO:
    shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile(prefix="privagg-")))  # noqa: SIM115
    copy.seek(0)
    return cast(BinaryIO, copy)


@contextmanager
def open_file(path: FilePath, options: FileOptions, notify: Notify, **rules: Any) -> Iterator[OpenFile]:
    """Errors inside the block become `InvalidInput`. They and the warnings are prefixed with the file's name."""
    name, is_piped = format_path(path), fspath(path) == STANDARD_INPUT
    try:
        with ExitStack() as stack, translate_errors():
            stream = sys.stdin.buffer if is_piped else stack.enter_context(Path(path).expanduser().open("rb"))
            if is_piped or not stream.seekable():
                if sys.platform != "win32":  # After Polars is imported, Ctrl-C would only restart a blocked read.
                    signal.siginterrupt(signal.SIGINT, True)
                stream = _copy_to_temp_file(stream, stack)
            yield (file := OpenFile(name, stream, options, stack, **rules))
    except InvalidInput as error:
        raise InvalidInput(t"{name}: {error.message}") from None
    for warning, location in file.warnings.items():
        notify(Message(t"{name}: {location}: {warning}"))


@contextmanager
def translate_errors() -> Iterator[None]:
    """Replaces the libraries' errors, whose messages may quote cell values."""
    try:
        yield
    except gzip.BadGzipFile, zlib.error, zstd.ZstdError, lzma.LZMAError, EOFError:
        raise InvalidInput("the compressed data are damaged or truncated; copy the file again") from None
    except UnicodeError:
        raise InvalidInput(t"this isn't readable text; set {Arg('encoding')}, or use CSV, xlsx or Parquet") from None
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        raise InvalidInput("this file is damaged, or of a kind that Polars can't read; save it again") from None
    except MemoryError:
        raise InvalidInput(t"there isn't enough memory to read it; choose fewer {Arg('columns')}") from None
    except FileNotFoundError:
        raise InvalidInput("there is no such file; check the path") from None
    except OSError as error:
        if not error.strerror:  # A library's error about the content, not the operating system's.
            raise InvalidInput("this file is damaged or truncated; copy it again") from None
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        hint = "set TMPDIR to a directory with space for a copy" if is_full else "check the path and its permissions"
        raise InvalidInput(f"it can't be read ({error.strerror}); {hint}") from None
