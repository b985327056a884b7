"""`privagg quantile`."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import privagg
from privagg.cli import options
from privagg.cli.statistic import Job, add_release_options
from privagg.errors import InvalidInput


@add_release_options
def run_quantile(q: options.Levels = None, bounds: options.Bounds = None, confidence: options.Confidence = None) -> Job:
    """Release the median, or any quantiles, of each column, with confidence intervals.

    FILE is CSV, TSV, xlsx, Parquet, JSON Lines or .npy, or - for standard input. No bounds on the values are needed,
    and --delta is optional.
    """
    return partial(privagg.quantile, **parse_quantile_options(q, bounds, confidence))


def parse_quantile_options(q: list[str] | None, bounds: str | None, confidence: str | None) -> dict[str, Any]:
    """`q=`, and `bounds=` and `confidence=` if they were given."""
    levels = [level for text in q or ["0.5"] for level in options.parse_numbers("--q", text)]
    arguments: dict[str, Any] = {"q": levels if levels[1:] else levels[0]}
    if bounds is not None:
        arguments["bounds"] = _parse_bounds(bounds)
    if confidence is not None:
        try:
            arguments["confidence"] = None if confidence.lower() == "none" else float(confidence)
        except ValueError:
            raise InvalidInput(f"--confidence needs a number such as 0.9, or none, not {confidence!r}") from None
    return arguments


def _parse_bounds(text: str) -> tuple[float | datetime, ...]:
    with suppress(InvalidInput):
        return tuple(options.parse_numbers("--bounds", text))
    try:
        return tuple(datetime.fromisoformat(bound.strip()) for bound in text.split(","))
    except ValueError:
        raise InvalidInput(
            f"--bounds needs two numbers or ISO dates, such as 0,60 or 2020-01-01,2021-01-01, not {text!r}"
        ) from None
