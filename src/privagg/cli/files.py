"""The options that say how to read a file, declared once for every command that reads one."""

from typing import Annotated

from privagg.cli.options import split_names
from privagg.cli.parameters import Option
lazy from privagg.data import files

# Commands annotate with this alias: their annotations are evaluated, and the class would load NumPy for --help.
type FileOptions = files.FileOptions


def parse_file_options(
    columns: Annotated[list[str] | None, Option(metavar="A,B", help="Use only these columns.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="A,B", help="Use every column but these.")] = None,
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether the first row names the columns. If not, they are 1, 2, ..."),
    ] = None,
    separator: Annotated[str | None, Option(metavar="CHAR", help="The cell separator: a character, or tab.")] = None,
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None,
    skip: Annotated[int, Option(metavar="N", help="The number of lines above the table.")] = 0,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="A,B", help="Marks that stand for a missing value, such as ? or -999.")
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="The text's encoding, such as cp1252.")] = None,
    multiline: Annotated[bool, Option(help="Trust every line break inside quotes.")] = False,
    blank_rows: Annotated[str | None, Option(metavar="skip|keep", help="What to do with a row of empty cells.")] = None,
) -> FileOptions:
    return files.FileOptions(
        columns=split_names("--columns", columns) or None,
        exclude=split_names("--exclude", exclude),
        header=header,
        separator=separator,
        decimal=decimal,
        skip=skip,
        sheet=sheet,
        missing=split_names("--missing", missing),
        encoding=encoding,
        multiline=multiline,
        blank_rows=blank_rows,
    )
