"""Options that several commands share, and the parsing of lists."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from privagg.cli.parameters import Argument, Option
from privagg.errors import InvalidInput

Files = Annotated[list[Path], Argument(metavar="FILE...")]
VotingEpsilon = Annotated[float | None, Option(metavar="E", help="The total epsilon, for all the queries.")]
ReleaseEpsilon = Annotated[float | None, Option(metavar="E", help="The total epsilon. Required, except with --series.")]
ReleaseDelta = Annotated[float | None, Option(metavar="D", help="The total delta, such as 1e-6.")]
RowNeighbors = Annotated[
    str | None,
    Option(
        metavar="KIND",
        help="replace (default): protect replacing, adding or removing a row. add-remove: only the last two, with half "
        "the noise.",
    ),
]
Series = Annotated[
    str | None, Option(metavar="NAME", help="Draw on this series of --ledger, in place of --epsilon and --delta.")
]
Purpose = Annotated[str | None, Option(metavar="TEXT", help="What the ledger should say that this was for.")]

GroupBy = Annotated[
    str | None, Option(metavar="COLUMN", help="Protect all rows that share a value here, such as a user.")
]
Per = Annotated[
    list[str] | None, Option(metavar="A,B", help="Make a table, with an answer for each key in these columns.")
]
Keys = Annotated[
    list[str] | None,
    Option(
        metavar="X,Y|FILE",
        help="The public keys: a list for each --per column, or a .txt or .csv file. "
        "Without it, keys with enough rows are selected privately, which needs --delta.",
    ),
]
MaxKeys = Annotated[int | None, Option(metavar="N", help="With --group-by, the most keys that one person counts in.")]

Totals = Annotated[bool, Option(help="Add every margin of the table, under the same charge.")]
TotalsBy = Annotated[
    list[str] | None,
    Option(
        metavar="A,B",
        help="Add only the margin that keeps these --per columns. Repeat it for more; '' is the grand total.",
    ),
]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="Each row's weight, such as a survey's.")]
MaxWeight = Annotated[
    float | None,
    Option(metavar="W", help="The cap on one person's total weight or rows.  [default: chosen privately]"),
]
Levels = Annotated[
    list[str] | None,
    Option("--q", "--quantiles", "-q", metavar="P,Q", help="Levels from 0 to 1.  [default: 0.5, the median]"),
]
Bounds = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="A public range of the values. With it, every key gets an answer.")
]
Confidence = Annotated[
    str | None,
    Option(metavar="C|none", help="The intervals' level, or none to spend nothing on them.  [default: 0.95]"),
]

LedgerPath = Annotated[Path | None, Option(metavar="PATH", help="Charge this ledger, made by privagg ledger init.")]
Json = Annotated[bool, Option(help='Print one JSON object, with the answer under "value".')]
Out = Annotated[
    Path | None, Option(metavar="PATH", help="Write the answer to a .csv, .xlsx, .parquet, .json or .npy file.")
]
Plot = Annotated[Path | None, Option(metavar="PATH", help="Draw a .png, .svg or .pdf picture.")]
Seed = Annotated[int | None, Option(metavar="N", help="Repeat the noise, for tests. The result is NOT PRIVATE.")]

TeacherEpsilon = Annotated[
    float | None, Option(metavar="E", help="Each teacher's own epsilon. Without it, they aren't private.")
]
TeacherDelta = Annotated[float | None, Option(metavar="D", help="Each teacher's own delta.  [default: 0]")]
Overlap = Annotated[
    int | None, Option(metavar="N", help="The most teachers that one record reaches.  [default: all of them]")
]
TeacherNoise = Annotated[
    str | None,
    Option(
        metavar="KIND",
        help="fixed (default): trained once, independently. fresh: new noise in each vote. shared: trained once, "
        "perhaps from one seed.",
    ),
]

Classes = Annotated[
    str | None,
    Option(metavar="A,B|FILE", help="Every label that a teacher may vote for, or a .txt file with one on each line."),
]
FreeText = Annotated[bool, Option(help="In place of --classes: publish any answer that enough teachers gave.")]
Method = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="auto (default), committee, darrm, darrm-reusable, gnmax, lnmax, confident-gnmax, subsample, "
        "double-subsample, randomized-response or, for free text, thresholded-gnmax.",
    ),
]


def split_names(flag: str, texts: Iterable[str] | None) -> list[str]:
    """Split each text at commas. As in a CSV file, a name that contains a comma goes in double quotes."""
    names = []
    for text in texts or ():
        try:
            cells = [cell.strip() for cell in next(csv.reader([text], skipinitialspace=True))]
        except csv.Error:
            cells = []
        if not cells or not all(cells):
            raise InvalidInput(f"{flag} needs names with commas between them, such as a,b, not {text!r}")
        names += cells
    return names


def parse_numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(number) for number in re.split(r"\s*,\s*|\s+", text.strip().strip("[]").strip())]
    except ValueError:
        raise InvalidInput(f"{flag} needs numbers with commas between them, such as 0.5,1, not {text!r}") from None
