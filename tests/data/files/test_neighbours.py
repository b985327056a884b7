"""Replace, add or remove one record, with anything: the file is rejected, or every other row is read as before."""

import io
import json
import random
from datetime import UTC, datetime
from decimal import Decimal
from itertools import combinations
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import polars as pl
import pytest

from privagg import InvalidInput
from privagg.data.files import FileOptions, Files, read_rows, read_votes
from privagg.data.files.numerals import NumberParser, may_be_number

NUMBERS = [
    "1",
    "234",
    "-1.5",
    "1,5",
    "1.234",
    "1,234",
    "1 234",
    "1\u2019234.5",
    "1.234,5",
    "1e3",
    "NA",
    "",
    " 7 ",
    "$1,234",
    "1,5 €",
    "true",
]
VOTES = ["a", "b", "A ", "", "NA"]
WORDS = [
    "p",
    "q",
    "007",
    "7",
    "NA",
    "x",
    "y",
    "who",
    "a",
    "Total",
    "p q",
    "p,1",
    "1;2",
    "é",
    "x^",
    "#1",
    "# c",
    "sep=;",
]
SPECIAL_CELLS = ['"', '"p', 'p"', '""', '"p" ', '" 1"', "\ufeff1", "\udcff", "\udcc3", "\t", "|", '{"x": 1}', "\x1f"]
MULTILINE_CELLS = ["p\nq", "\n", "p\n1,2", "p\nq,1", "1\n2,3,p\n", '"\n,']


def read_observables(path, kind, options):
    """The published names and each row's bits and key, or None if the file is rejected."""
    try:
        if kind == "votes":
            votes = read_votes(path, "ab", options, notify=len)
            by_teacher = np.hstack([votes.count_votes([teacher]) for teacher in range(votes.teachers)])
            return votes.teachers, [row.tobytes() for row in by_teacher]
        if kind == "groups":
            rows = read_rows(path, options, group_by="who", notify=len)
            return rows.columns, sorted(row.tobytes() for row in rows.to_dense())
        rows, keys = Files(path, options, len).read_numbers(["who"] if kind == "keys" else [])
    except InvalidInput:
        return None
    texts = [[[*values, None][position] for position in positions] for positions, values in keys]
    return (rows.columns, rows.value_types), list(zip([row.tobytes() for row in rows.to_dense()], *texts, strict=True))


def differ_by_one(first, second, ordered):
    if not ordered:
        return all(len({*a} - {*b}) <= 2 for a, b in [(first, second), (second, first)])  # a row may change groups
    shorter = min(len(first), len(second))
    start = next((n for n in range(shorter) if first[n] != second[n]), shorter)
    end = next((n for n in range(shorter - start) if first[-1 - n] != second[-1 - n]), shorter - start)
    return max(len(first), len(second)) - start - end <= 1


def check_neighbours(path, serialize_rows, shared, changes, index, kind, options, blank_records=()):
    """Returns how many pairs of neighbours were both accepted."""
    accepted = []
    for change in [[], *([change] for change in changes)]:
        path.write_bytes(content := serialize_rows([*shared[:index], *change, *shared[index:]]))
        if (read := read_observables(path, kind, options)) and read[1]:
            accepted.append((content, *read))
    for first, second in combinations(accepted, 2):
        assert first[1] == second[1], (first[0], second[0], options)
        assert differ_by_one(first[2], second[2], kind != "groups"), (first[0], second[0], options)
    if kind == "rows" and blank_records:
        # A record of empty cells is a row like any other, so replacing a record with it keeps the public count.
        counts = set()
        for record in [shared[0], *blank_records]:
            path.write_bytes(serialize_rows([record, *shared]))
            if read := read_observables(path, kind, options):
                counts.add(len(read[1]))
        assert len(counts) <= 1, (serialize_rows(shared), options)
    return len(accepted) * (len(accepted) - 1) // 2


def generate_schema(rng, kind):
    """Names, options and a factory of valid rows."""
    names = ["x", "y"][: rng.choice([1, 2, 2])]
    texts = {"rows": rng.choice([[], ["note"]]), "votes": rng.choice([[], ["note"]])}.get(kind, ["who"])
    options = {"exclude": ["note"]} if "note" in texts else {}
    options = {"columns": list(names)} if rng.random() < 0.3 else options
    for name in texts:
        names.insert(rng.randint(0, len(names)), name)
    values = VOTES if kind == "votes" else [*rng.sample(NUMBERS, 2), "1", "234"]
    return names, options, lambda words: [rng.choice(words if name in texts else values) for name in names]


def check_delimited_case(rng, path, kind):
    names, options, row = generate_schema(rng, kind)
    separator, shape = rng.choice(",,,;\t "), rng.choice(["plain"] * 4 + ["trailing", "row names", "index", "headless"])
    top = rng.choice(["", "", "", "# ", "Report\n", f"Report{separator}\n", "# A note, in prose\n"])
    if shape == "headless" and kind in ("rows", "votes"):
        number = {name: str(position + 1) for position, name in enumerate(names)}
        options = {option: [number[name] for name in listed] for option, listed in options.items()} | {"header": False}
    options |= rng.choice([{}] * 5 + [{"decimal": ","}, {"decimal": "."}, {"multiline": True}, {"blank_rows": "keep"}])

    def quote_cell(cell):
        return (
            '"{}"'.format(cell.replace('"', '""')) if {separator, '"', "\n"} & {*cell} or rng.random() < 0.1 else cell
        )

    def format_line(cells):
        before = {"row names": f'"r"{separator}', "index": f"0{separator}"}.get(shape, "")
        return before + separator.join(cells) + separator * (shape == "trailing")

    def generate_record():
        cells = [rng.choice(WORDS + SPECIAL_CELLS + NUMBERS) if rng.random() < 0.5 else cell for cell in row(WORDS)]
        cells = rng.choice([cells, cells, cells[1:], [*cells, "z"], rng.sample(names, len(names)), ["u", "v", "w"]])
        return rng.choice(
            [format_line, format_line, separator.join, rng.choice(",; ").join, lambda c: "# " + separator.join(c)]
        )(cells)

    header = {"row names": separator.join(f'"{name}"' for name in names), "index": separator.join(["", *names])}
    header = "" if "header" in options else f"{top}{header.get(shape, separator.join(names))}\n"
    words = WORDS + MULTILINE_CELLS * 2 if rng.random() < 0.3 else WORDS
    has_bare_quotes = rng.random() < 0.3
    shared = [
        format_line(row(['p"', "p"]) if has_bare_quotes else list(map(quote_cell, row(words))))
        for _ in range(rng.randint(2, 4))
    ]
    changes = [
        format_line(list(map(quote_cell, row(words)))),
        format_line(row(['"p'])),
        *(generate_record() for _ in range(5)),
    ]

    def serialize_rows(records):
        return (header + "".join(f"{record}\n" for record in records)).encode(errors="surrogateescape")

    index = rng.choice([0, rng.randint(0, len(shared))])
    blank_records = [format_line([cell] * len(names)) for cell in ('""', "" if separator != " " else "NA")]
    if has_bare_quotes and any(line.count(separator) != blank_records[0].count(separator) for line in shared):
        blank_records = []  # an unquoted cell holds the separator, so these have too few cells to be records
    return check_neighbours(path, serialize_rows, shared, changes, index, kind, FileOptions(**options), blank_records)


def check_typed_case(rng, path, kind, serialize_rows):
    names, options, row = generate_schema(rng, kind)
    unusual = [None, 1.234, 7, 7.0, True, 1e300, *WORDS, *NUMBERS]

    def generate_record():
        cells = [rng.choice(unusual) if rng.random() < 0.5 else cell for cell in row(WORDS)]
        return rng.choice([cells, cells, cells[::-1], [*cells, rng.choice(unusual)], names, [None] * len(names)])

    shared = [[rng.choice([cell, cell, 2.5]) if kind != "votes" else cell for cell in row(WORDS)] for _ in range(3)]
    changes = [row(WORDS), *(generate_record() for _ in range(3))]
    return check_neighbours(
        path,
        lambda rows: serialize_rows(names, rows),
        shared,
        changes,
        rng.randint(0, 3),
        kind,
        FileOptions(**options),
        [[None] * len(names)],
    )


def as_json_lines(names, rows):
    def format_record(row):
        pairs = list(zip([*names, "more"], row, strict=False))
        return json.dumps(dict(pairs[::-1] if None in row else pairs)) + "\n"

    return "".join(map(format_record, rows)).encode()


def as_workbook(names, rows):
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()
    for row in [names, *rows]:
        sheet.append(row)
    book.save(content)
    return content.getvalue()


def as_parquet(names, rows):
    """A column's type is part of the header, so each cell is cast to it."""

    def create_column(position, name):
        cells = pl.Series(name, [None if row[position] is None else str(row[position]) for row in rows], pl.String)
        numeric = name in ("x", "y") and not any(row[position] in ("a", "b", "A ") for row in rows if row != names)
        return cells.cast(pl.Float32, strict=False) if numeric else cells

    content = io.BytesIO()
    pl.DataFrame([create_column(*pair) for pair in enumerate(names)]).write_parquet(content, row_group_size=2)
    return content.getvalue()


def run_cases(case, path, kind, rounds, seed=0):
    rng = random.Random(f"{kind}{seed}")
    return sum(case(rng, path, kind) for _ in range(rounds))


KINDS = pytest.mark.parametrize("kind", ["rows", "keys", "groups", "votes"])
SCALES = pytest.mark.parametrize("scale", [1, pytest.param(8, marks=pytest.mark.slow)])


@KINDS
@SCALES
@pytest.mark.usefixtures("_chunk_mode")
def test_delimited_text(tmp_path, kind, scale):
    assert run_cases(check_delimited_case, tmp_path / "file", kind, 7 * scale) >= 3


AMBIGUOUS_FILES = {
    "a quote that could close another": ("x,note", ["1,p", "2,q", '3,p"'], {"exclude": ["note"]}),
    "a cell that spans lines": ("x,note", ['1,"\n2"', '2,"p\nq"', "3,p"], {"exclude": ["note"]}),
    "a header that could be a title": ("x", ["1,5", "2,5", "3,5"], {"decimal": ","}),
    "a header with gaps": (",,x", ["7,8,1", "7,8,2", "7,8,3"], {"columns": ["x"]}),
    "a title": ("Report\nx,y", ["1,2", "3,4", "5,6"], {}),
    "a header in a comment": ("# x,y", ["1,2", "3,4", "5,6"], {}),
    "a header that one invalid row would make a title": ("x y", ["1", "2", "3"], {}),
    "a name with a space": ("x y", ["1 234", "2 234", "3 234"], {}),
    "row names or a last separator": ('"x","y"', ['"1",2,', '"3",4,', '"5",6,'], {"columns": ["x"]}),
    "two separators": ("", ["1,5;2", "2,5;3", "3,5;4"], {"header": False, "columns": ["1"]}),
    "either decimal mark": ("x;y", ["1.234;1,234", "2.234;1,234", "3.234;1,234"], {}),
}
EDGE_RECORDS = [
    "7",
    "7,8",
    "7;8",
    "7 8",
    "7,8,9",
    "7,8,",
    '"7",8,9',
    "7,5;8",
    "7.5;8",
    "u,v",
    "u v w",
    "y,x",
    "x,u,v",
    "# y,x",
    '7,"p',
    '7,p"',
]


@pytest.mark.parametrize("case", AMBIGUOUS_FILES)
def test_one_record_cannot_change_an_ambiguous_layout(tmp_path, case):
    header, shared, options = AMBIGUOUS_FILES[case]

    def serialize_rows(records):
        return "\n".join([header, *records]).encode()

    pairs = check_neighbours(tmp_path / "file", serialize_rows, shared, EDGE_RECORDS, 0, "rows", FileOptions(**options))
    assert pairs or case == "either decimal mark"


def test_quotes_in_every_order(tmp_path):
    """Cells that span lines and bare quotes, in the shared records and in the changed record."""
    notes = ["p", 'p"', '"p\nq"', '"\np"', '"p\n"', '",1\n"', '"\n1,"', '"\n1,p"']
    rng, options = random.Random(0), FileOptions(columns=["x"])

    def check_case(header, form):
        def serialize_rows(records):
            return "\n".join([header, *records]).encode()

        shared = [form.format(x, note) for x, note in enumerate(rng.choices(notes, k=3), 2)]
        changes = [form.format(7, note) for note in ['"p', '"', *rng.sample(notes, 2)]]
        return check_neighbours(tmp_path / "file", serialize_rows, shared, changes, rng.randint(0, 1), "rows", options)

    assert sum(check_case("x,note", "{},{}") + check_case("note,x", "{1},{0}") for _ in range(40)) > 20


@KINDS
@SCALES
@pytest.mark.parametrize("serialize_rows", [as_json_lines, as_workbook, as_parquet])
def test_typed_formats(tmp_path, kind, scale, serialize_rows):
    assert (
        run_cases(lambda *arguments: check_typed_case(*arguments, serialize_rows), tmp_path / "file", kind, 4 * scale)
        >= 1
    )


@pytest.mark.parametrize("kind", ["rows", "votes"])
def test_npy(tmp_path, kind):
    def serialize_rows(rows):
        np.save(content := io.BytesIO(), np.asfortranarray(rows, "U2" if kind == "votes" else "f4"))
        return content.getvalue()

    rng, cells = random.Random(0), VOTES if kind == "votes" else [0.1, -0.0, np.nan, np.inf, 3e38]
    rows = [["a", "b"] if kind == "votes" else [1, 2]] + [rng.choices(cells, k=2) for _ in range(8)]
    assert check_neighbours(tmp_path / "file", serialize_rows, rows[:3], rows[3:], 1, kind, FileOptions()) == 21


TIME_CELLS = ["2024-01-31", "2024-01-31 08:00", "2024-01-31T08:00:00Z", "1:30:00", "7", "8", "NA"]


@pytest.mark.usefixtures("_chunk_mode")
@pytest.mark.parametrize("shared_cell", TIME_CELLS)
def test_one_record_cannot_change_a_value_type(tmp_path, shared_cell):
    def serialize_rows(records):
        return "\n".join(["x", *records]).encode()

    assert check_neighbours(tmp_path / "file", serialize_rows, [shared_cell] * 2, TIME_CELLS, 0, "rows", FileOptions())


@pytest.mark.parametrize(
    "cells",
    [
        pl.Series([0.0, -0.0, None, np.nan]),
        pl.Series([Decimal("1.0"), Decimal("1.00")]),
        pl.Series(
            [datetime(2026, 11, 1, hour, tzinfo=UTC).astimezone(ZoneInfo("America/New_York")) for hour in (5, 6)]
        ),
        pl.Series([b"0" * 16, b"\0" * 16, b"\xff"]),
    ],
)
def test_equal_cell_changes_no_other_key(tmp_path, cells):
    def serialize_rows(indices):
        pl.DataFrame({"who": cells[indices], "x": 1}).write_parquet(content := io.BytesIO())
        return content.getvalue()

    changes = list(range(len(cells)))
    assert check_neighbours(tmp_path / "file", serialize_rows, changes[:2] * 2, changes, 0, "keys", FileOptions())


def test_may_be_number_accepts_every_parsed_number():
    rng = random.Random(0)
    parts = [*"0119.,'\u2019 \u202f+-\u2212eE\uff11", *"$€()", "usd", "234", "inf", "inity", "NaN", "True"]
    texts = ["".join(rng.choices(parts, k=rng.randint(1, 5))) for _ in range(20_000)]
    point, comma = NumberParser(FileOptions()).parse_with_each_mark(pl.Series(texts))
    numbers = pl.Series(texts).filter(point.fill_null(comma).is_not_null())
    assert len(numbers) > 1000
    assert {text.strip().lower() for text in numbers if not may_be_number(text)} <= {"", "nan"}
