import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privagg import InvalidInput
from privagg.data.files import FileOptions, read_rows, read_votes
from privagg.errors import Arg

pytestmark = pytest.mark.usefixtures("_chunk_mode")

NAN = np.nan
CLEAN = "größe,b\n1.5,-2\n1234.25,4\n0.125,6\n7,8\n9,1e-3\n"
ROWS = [[1.5, -2], [1234.25, 4], [0.125, 6], [7, 8], [9, 1e-3]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FILLER = "1,2\n" * 6

EQUIVALENT_FILES = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "typographic minus": CLEAN.replace("-2", "−2"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "gzip": gzip.compress(GERMAN.encode("utf-16")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("7,8\n", "\n  \n7,8\n") + "\n\n",
    "title": "Report\n\n" + CLEAN,
    "title above tabs": "Report\n" + CLEAN.replace(",", "\t"),
    "padded title": "Report 2024,\n,\n" + CLEAN,
    "title with a comma": "Report, 2024;\n" + GERMAN,
    "title with a semicolon": "Report; draft\n" + CLEAN,
    "title with quotes": '"Big" report\n' + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "padded cells": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "padded quotes": CLEAN.replace("7,8", ' "7" , "8" '),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("b,", "b"),
    "comments": "# Sizes, by day\n#\n# Ask us, for terms\n" + CLEAN.replace("7,8", '# a 5" gap\n7,8') + "#end\n",
    "comments without spaces": "#Sizes\n#by,day,too\n" + CLEAN,
    "savetxt": "# Sizes\n# " + CLEAN,
    "savetxt with spaces": "# " + CLEAN.replace(",", " "),
    "write.table": '"größe" "b"\n' + "".join(f'"{n}" {a} {b}\n' for n, (a, b) in enumerate(ROWS)),
    "write.csv": '"","größe","b"\n' + "".join(f'"r{n}",{a},{b}\n' for n, (a, b) in enumerate(ROWS)),
    "pandas index": ",größe,b\n" + "".join(f"{n},{a},{b}\n" for n, (a, b) in enumerate(ROWS)),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_equivalent_files_give_identical_rows(save_file, variant):
    rows = read_rows(save_file(EQUIVALENT_FILES[variant]))
    assert rows.columns == ("größe", "b")
    assert rows.to_dense().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,2\n3,4\n", {"header": False}, [[1, 2], [3, 4]]),
        ("1,5;2\n3;4\n", {"header": False}, [[1.5, 2], [3, 4]]),
        ("1,5\n2,5\n", {"header": False, "decimal": ","}, [[1.5], [2.5]]),
        ("x\n1,5\n2,5\n", {"decimal": ","}, [[1.5], [2.5]]),
        ("weight in kg\n70\n\n80\n", {}, [[70], [NAN], [80]]),
        ('a,b\n1,2\n,\n\n"",""\n', {}, [[1, 2], [NAN, NAN], [NAN, NAN]]),
        ('a,b\n1,2\n,\n\n"",""\n', {"blank_rows": "skip"}, [[1, 2]]),
        ('x\n1\n""\n', {}, [[1], [NAN]]),
        ("2019,2020\n3,4\n", {"header": True}, [[3, 4]]),
        ("a, kg;b, cm\n1,5;2,5\n", {}, [[1.5, 2.5]]),
        ("a;b\n1,234;2,5\n", {}, [[1.234, 2.5]]),
        ("a;b\n1,234;2\n", {"decimal": "."}, [[1234, 2]]),
        ("a;b\n1.234;2\n", {"decimal": ","}, [[1234, 2]]),
        ("a,b\n1.234,2\n", {}, [[1.234, 2]]),
        ("a\tb\n1.234\t2.5\n", {}, [[1.234, 2.5]]),
        (f"a,b\n{FILLER}6,7\n", {}, [[1, 2]] * 6 + [[6, 7]]),
        ("a,b\nTrue,false\n", {}, [[1, 0]]),
        ("Na,NA\n1,2\n", {"header": True}, [[1, 2]]),
        ("id,kind,x\n1,total,2\n", {"columns": ["x"]}, [[2]]),
        ("Na,K\n1,2\n", {}, [[1, 2]]),
        ("a,b\nNA,\n#N/A,inf\n1,#DIV/0!\n1e999,2\n", {}, [[NAN, NAN], [NAN, np.inf], [1, NAN], [np.inf, 2]]),
        ("one, two, three\nmore\nx\n1\n", {"skip": 2}, [[1]]),
        ("a:b\n1:2\n", {"separator": ":"}, [[1, 2]]),
        (",A,b,note\n0,1,2,x\n", {"columns": ["b", "a"]}, [[2, 1]]),
        ("x,1,2\ny,3,4\n", {"header": False, "exclude": ["1"]}, [[1, 2], [3, 4]]),
        ('"the\nnote",a\nx,1\n"p,q\n\nr",2\n', {"columns": ["a"]}, [[1], [2]]),
        ('a,note,b\n1,"12 High St\nLeeds, UK",2\n', {"exclude": ["note"]}, [[1, 2]]),
        ('a,note\n1,"p\n2,q"\n3,r\n', {"columns": ["a"], "multiline": True}, [[1], [3]]),
        ('a,note\n1,"12 High St\nLeeds"\n2,5" nail\n', {"columns": ["a"]}, [[1], [2]]),
        ('note,a\n5" nail,3\n6 ft 2",4\n', {"columns": ["a"]}, [[3], [4]]),
        ("rating,a\nTotal,1\nSum,2\nAverage,3\n", {"exclude": ["rating"]}, [[1], [2], [3]]),
        ("a,b\n?,-999.0\n..,2\n1,-999\n", {"missing": ["?", "..", "-999"]}, [[NAN, NAN], [NAN, 2], [1, NAN]]),
        ("a,,b\n1,x,2\n", {"exclude": ["2"]}, [[1, 2]]),
        ("a,b\n1,2\n,\n\n", {"blank_rows": "keep"}, [[1, 2], [NAN, NAN]]),
        ("# Heights\n#\nx\n1\n", {}, [[1]]),
        ("a,b\n#N/A,2,\n3,4,\n", {}, [[NAN, 2], [3, 4]]),
        ("# x, y\n1,2\n", {"header": False}, [[1, 2]]),
        ("#,a\n#1,2\n#2,3\n", {"exclude": ["#"]}, [[2], [3]]),
        ("größe,a\né,1\n".encode("cp1252"), {"columns": ["a"]}, [[1]]),
        ("größe\n1\n".encode("cp1252"), {"columns": ["größe"], "encoding": "cp1252"}, [[1]]),
    ],
)
def test_rows_are_parsed_with_options(save_file, content, options, expected):
    np.testing.assert_array_equal(read_rows(save_file(content), FileOptions(**options)).to_dense(), expected)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (f"a,b\n{FILLER}777\n", {}, "line 8 has 1 cell"),
        (f"a,b\n{FILLER}777,1,\n", {}, "line 8 has 3 cell"),
        (f"a,b\n{FILLER}777,1,2\n777\n", {"columns": ["a"]}, "line 8 has 3 cell"),
        (f"a,b\n{FILLER}777\n777,1,2\n", {"columns": ["a"]}, "line 8 has 1 cell"),
        (f'a,b\n{FILLER}1,"777\n{FILLER}', {"columns": ["a"]}, "line 8 has a quote"),
        ('a,"b\n777,"2"\n3,4\n', {}, "line 1 has a quote"),
        (f"a,b\n\n{FILLER}1,x777\n", {}, "line 9, column 'b' holds text"),
        ("a,b\n1,1777-01-01\n", {}, "line 2, column 'b' holds text or a date"),
        ("a,b\n1,777²\n", {}, "line 2, column 'b' holds text"),
        ("a,b\ncm,kg\n777,1\n", {}, "line 2, column 'a' .* units"),
        (f"a,b\n{FILLER}Total,777\n", {}, "line 8, column 'a' .* totals"),
        (f"a,b\n{FILLER * 2}Total,24\n", {"columns": ["b"]}, "last row holds totals"),
        (f"a,b\n{FILLER}6,12\n", {}, "holds totals"),
        (f"a,b\n{FILLER}Part,12\n{FILLER}Part,12\nAll,24\nSource,\n", {"columns": ["b"]}, "last row holds totals"),
        ('a,b\n1,"x\n777,y\n3,5"\n', {"columns": ["a"]}, "line 2 opens a quote .* line 3.*multiline=True"),
        ('a,b\n1,"\ny"\n777,5" z\n', {"columns": ["a"]}, "line 4 has a bare quote"),
        ('a,b\n777,5" z\n', {"columns": ["a"], "multiline": True}, "line 2 has a bare quote"),
        ('a,b\n1,"x\nGap,777"\n', {"columns": ["a"], "missing": ["gap"]}, "line 2 opens a quote"),
        ("Gap777,GAP777\n1,2\n", {"missing": ["gap777"]}, "line 1 looks like data"),
        ("a,b\nal777,2,3\nbo,5,6\ncy,8,9\n", {"header": True, "columns": ["3"]}, "the columns are 'a', 'b'"),
        ("a,b\n[777, 2]\n[3, 4]\n", {}, "line 1 isn't one JSON record"),
        ("a,b\n1,2\n#777,1,2\n", {"columns": ["b"]}, "line 3 has 3 cell"),
        ('1;2;3\np,7,"a;777;b"\n', {"header": False, "columns": ["2"]}, "line 2 has a bare quote"),
        ("a b\np 1 777\n", {}, "line 2 has 3 cell.*row name"),
        ("a,b\n1,2,\n1,777,2\n", {}, "line 3 doesn't end as the first row does"),
        ("a,b\n1,2\n777,?\n", {}, "line 3, column 'b' .*missing="),
        (",,x\nal777,flu,NA\np,cold,1\n", {"columns": ["y"]}, "there is no column 'y'; privagg inspect"),
        ("al777,flu,NA\np,cold,1\n", {}, "line 2, column 1 holds text"),
        ("87\u2019777.5;1\n87\u2019777.5;2\n", {}, "line 1 looks like data"),
        ("1;2\n777,5;2\n".replace("1;", "1,"), {"header": False}, "line 2 holds another separator"),
        ("größe\n777\n".encode("cp1252"), {}, "can't be decoded.*encoding="),
        ("777,2\n3,4\n", {}, "line 1 looks like data.*header=False.*header=True"),
        ("1,777\n3,4\n", {"columns": ["1"]}, "line 1 looks like data"),
        ("x,777\ny,4\n", {"columns": ["b"]}, "line 1 looks like data"),
        ("NA,NA\n777,4\n", {}, "line 1 looks like data"),
        ("777,\na,b\n3,4\n", {}, "line 1 looks like data"),
        ("Title\n777,2\n3,4\n", {}, "line 2 has 2 cell"),
        ("a;b\n777,123;2\n", {}, "line 2, column 'a' can be read two ways.*decimal="),
        ("a;b\n777.123;2\n", {}, "can be read two ways"),
        ("a\tb\n777.123\t2\n5\t2,5\n", {}, "can be read two ways"),
        ('a,b\n"777,123",2.5\n', {}, "can be read two ways"),
        ("a;b\n777.123;2,5\n", {}, "can be read two ways"),
        ('a,b\n"2,5",1\n777.123,1\n', {}, "can be read two ways"),
        (f"a,b\n{FILLER}".replace(",", ";") + "777,5;1\n1;2.5\n", {}, "line 9, column 'b' .* point, and line 8"),
        ("a;b\n777.5;1\n", {"decimal": ","}, "isn't a number with decimal=','"),
        ("a,\n1,777\n", {}, r"column 2 has a value but no name.*exclude=\[2\]"),
        ("a,b\n777,\n", {}, "column 'b' holds only empty cells"),
        ("a,b\n777,1\n", {"columns": ["c"]}, "no column 'c'; the columns are 'a', 'b'"),
        ("a,b\n777,1\n", {"columns": ["a", "A"]}, "twice"),
        ("a,a\n777,1\n", {"columns": ["a"]}, "several columns"),
        ("a,b\n777,1\n", {"exclude": ["a", "b"]}, "no column of data is left"),
        ("\n", {}, "no rows"),
        (b"\x89PNG\r\n\x1a\n\0\0777", {}, "isn't readable text"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "truncated"),
    ],
)
def test_errors_name_the_location_and_quote_no_value(save_file, content, options, message):
    path = save_file(content)
    with pytest.raises(InvalidInput, match=message) as error_info:
        read_rows(path, FileOptions(**options))
    assert str(error_info.value).startswith(f"{path}: ")
    assert "777" not in str(error_info.value).removeprefix(str(path))
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("names", [("Body\nmass", "b", "c"), ("a", "Body\nmass", "c"), ("a", "b", "c\n")])
@pytest.mark.parametrize("titled", [False, True])
def test_a_name_may_span_lines(save_file, separator, names, titled):
    header = separator.join(f'"{name}"' if "\n" in name else name for name in names)
    title = f"Report{separator * 2}\n" * (titled and names[2] == "c")
    rows = read_rows(save_file(f"{title}{header}\n" + "1,2,3\n".replace(",", separator) * 3))
    assert (rows.columns, rows.row_count) == (tuple(map(str.strip, names)), 3)


def test_skipped_lines_emit_warnings(save_file):
    warnings = []
    read_rows(save_file("Report,\na,b\n1,2\n,\n3,4\n"), notify=warnings.append)
    title, blank = warnings
    assert "line 2: taken for the header" in title
    assert "line 4: read as missing values" in blank


def test_errors_and_warnings_keep_their_args_after_the_file_name(save_file):
    with pytest.raises(InvalidInput, match="looks like data") as error_info:
        read_rows(save_file("1,2\n3,4\n"))
    assert Arg("header", False) in error_info.value.message.parts
    warnings = []
    read_rows(save_file("k,x\nNA,1\n"), group_by="k", notify=warnings.append)
    assert Arg("missing") in warnings[0].parts


def test_warnings_are_logged_by_default(save_file, caplog):
    assert read_rows(save_file(",a\n0,1\n#\n1,2\n# z\n")).row_count == 2
    assert "line 3: skipped, like any later comment" in caplog.text
    assert "column 1: left out" in caplog.text


@pytest.mark.parametrize("key", ['"p"" ,q"', "\x1c\xa0p", '" p"'])
def test_normalizing_a_row_changes_no_other_key(save_file, key):
    """A padded quote causes its chunk to be normalized, which must not change the other rows."""
    paths = [save_file(f"who,x\n{key},1\n"), save_file(f'who,x\n{key},3\n"z" ,9\n')]
    assert sorted(read_rows(paths, group_by="who").to_dense().tolist()) == [[2], [9]]


def test_votes_are_matched_to_classes(save_file):
    content = "Votes;;\nt1;t2;t3\nCafé; no ;NO\nNA;;café\nNA;?;NA\n"
    options = FileOptions(missing=["?"])
    assert read_votes(save_file(content), ["no", "café"], options).count_votes().tolist() == [[2, 1], [0, 1], [0, 0]]
    with pytest.raises(InvalidInput, match=r"line 5, column 't2' holds a label that isn't .* exclude=.*missing="):
        read_votes(save_file(content), ["no", "café"])
    with pytest.raises(InvalidInput, match=r"line 3, column 't1' .*encoding="):
        read_votes(save_file(content.encode("cp1252")), ["no", "café"], options)
    with pytest.raises(InvalidInput, match="line 1 looks like data"):
        read_votes(save_file("NA,Yes\nno,no\n"), ["no", "yes"])


@pytest.mark.parametrize(
    ("content", "classes", "options", "expected"),
    [
        ("p,q\nx^2,x\n", ["x", "x^2"], {}, [[1, 1]]),
        ("1.000000000000000000e+00,0.000000000000000000e+00\n", [0, 1], {"header": False}, [[1, 1]]),
        ("p,q\na,a\n,\n\nb,b\n", "ab", {"blank_rows": "keep"}, [[2, 0], [0, 0], [0, 2]]),
        ("p,q\na,a\n,\n\nb,b\n", "ab", {"blank_rows": "skip"}, [[2, 0], [0, 2]]),
        ("id,p,q\n1,a,a\n2,,\n", "ab", {"exclude": ["id"]}, [[2, 0], [0, 0]]),
        ("p,q\na,\n", "ab", {"columns": ["p", "q"]}, [[1, 0]]),
    ],
)
def test_votes_are_parsed_with_options(save_file, content, classes, options, expected):
    assert read_votes(save_file(content), classes, FileOptions(**options)).count_votes().tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [("p,q\na,a\n,\nb,b\n", "line 3 is blank.*blank_rows="), ("p,notes\na,\n", "'notes' holds only empty cells")],
)
def test_blank_vote_rows_and_empty_columns_are_rejected(save_file, content, message):
    with pytest.raises(InvalidInput, match=message):
        read_votes(save_file(content), "ab")


def test_one_row_cannot_change_the_encoding_of_the_header(save_file):
    content = "größe,note\n1,".encode() + "é\n".encode("cp1252")
    assert read_rows(save_file(content), FileOptions(exclude=["note"])).columns == ("größe",)


@given(st.lists(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2), min_size=1, max_size=8), st.booleans())
def test_every_float_is_read_exactly(tmp_path_factory, rows, commas):
    text = "a;b\n0.5;0.5\n" + "".join(f"{a!r};{b!r}\n" for a, b in rows)
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    path.write_text(text.replace(".", ",") if commas else text)
    assert read_rows(path).to_dense()[1:].tolist() == rows
