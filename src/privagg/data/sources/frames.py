"""Recognises data frames, and the streams of Arrow batches that lazy frames and SQL results offer."""

from typing import Any
from weakref import WeakSet

import numpy as np
lazy import narwhals.stable.v2 as nw
lazy import pyarrow

from privagg.data.forks import is_forked
from privagg.data.predicates import is_instance
from privagg.data.sources.arrow_frame import ArrowFrame
from privagg.data.sources.frame import Frame
from privagg.data.sources.library_errors import translate_errors
from privagg.data.sources.pandas_frame import PandasFrame
from privagg.data.sources.polars_frame import PolarsFrame
from privagg.errors import Arg, InvalidInput

__all__ = ["Frame", "as_frame", "is_arrow_stream", "open_arrow_stream"]

_READER_METHODS = ("to_arrow_reader", "fetch_record_batch")
"""Of a DuckDB result and an ADBC cursor."""

_opened_readers: WeakSet[Any] = WeakSet()


@translate_errors()
def as_frame(data: Any) -> Frame | None:
    """A series is a frame of one column. A lazy frame or a stream is collected."""
    if isinstance(data, np.ndarray | list | tuple):
        return None
    if is_instance(data, "pandas", "Series", "Index"):
        data = data.to_frame()
    elif is_instance(data, "pyarrow", "Array", "ChunkedArray"):
        data = pyarrow.table([data], names=["0"])
    if is_instance(data, "pandas", "DataFrame"):  # Narwhals rejects duplicate names, which vote columns often have.
        return PandasFrame(data, data.columns.tolist(), "pandas")
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return ArrowFrame(pyarrow.Table.from_batches([data]) if isinstance(data, pyarrow.RecordBatch) else data)
    if type(data).__name__.endswith("GroupBy"):
        raise InvalidInput(t"the data is already grouped; pass the frame itself with {Arg('per')}")
    if is_arrow_stream(data):
        return ArrowFrame(open_arrow_stream(data).read_all())
    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame | nw.Series):
        return None
    if frame.implementation.is_polars() and is_forked():
        return _convert_after_fork(frame.to_native())
    if isinstance(frame, nw.LazyFrame | nw.Series):
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame.to_frame()
    if frame.implementation.is_polars():
        return PolarsFrame(frame.to_native(), frame.columns, "polars")
    return as_frame(frame.to_pandas() if frame.implementation.is_pandas_like() else frame.to_arrow())


def is_arrow_stream(data: Any) -> bool:
    """Whether `data` offers Arrow batches, and isn't a frame or a column in memory."""
    if is_instance(data, "pyarrow.dataset", "Dataset", "Scanner"):
        return True
    if not any(hasattr(type(data), name) for name in (*_READER_METHODS, "__arrow_c_stream__")):
        return False
    if is_instance(data, "pandas", "DataFrame", "Series") or is_instance(data, "pyarrow", "RecordBatch"):
        return False
    return not isinstance(nw.from_native(data, allow_series=True, pass_through=True), nw.DataFrame | nw.Series)


def open_arrow_stream(data: Any) -> Any:
    """Returns a `RecordBatchReader`. One that is exhausted would pass for an empty table, and waste a charge."""
    if is_instance(data, "pyarrow.dataset", "Dataset", "Scanner"):
        reader = (data.scanner() if hasattr(data, "scanner") else data).to_reader()
    elif method := next((name for name in _READER_METHODS if hasattr(type(data), name)), None):
        reader = getattr(data, method)()
    else:
        reader = data if isinstance(data, pyarrow.RecordBatchReader) else pyarrow.RecordBatchReader.from_stream(data)
    if reader is None or reader in _opened_readers:
        raise InvalidInput("the query's result was already read; execute the query again")
    _opened_readers.add(reader)
    return reader


def _convert_after_fork(data: Any) -> Frame:
    """Exporting a column is one of the few Polars operations that use no thread."""
    if is_instance(data, "polars", "LazyFrame"):
        raise InvalidInput(
            "Polars can deadlock in a forked process; collect the lazy frame first, or start with 'spawn'"
        )
    columns = [data] if is_instance(data, "polars", "Series") else data.get_columns()
    table = pyarrow.table(list(map(pyarrow.chunked_array, columns)), names=[column.name for column in columns])
    return ArrowFrame(table, "polars")
