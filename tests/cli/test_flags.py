"""Parameters in messages are `Arg`s, which the command line renders as flags."""

import ast
import re
from pathlib import Path

import pytest

import privagg
from privagg.cli.flags import render_flags
from privagg.errors import Arg, Message, PrivaggError

SOURCE = Path(privagg.__file__).parent
MESSAGE_TYPES = {kind.__name__ for kind in (Message, PrivaggError, *PrivaggError.__subclasses__())}


@pytest.mark.parametrize(
    ("arg", "expected"),
    [
        (Arg("method", "gnmax"), "--method gnmax"),
        (Arg("delta", 1e-6), "--delta 1e-6"),
        (Arg("skip", 0), "--skip 0"),
        (Arg("decimal", ","), "--decimal ,"),
        (Arg("min_radius"), "--min-radius"),
        (Arg("radius", bare=True), "--radius"),
        (Arg("header", True), "--header"),
        (Arg("header", False), "--no-header"),
        (Arg("classes", ["no", "yes"]), "--classes no,yes"),
        (Arg("budget"), "--series"),
        (Arg("groups"), "--group-by"),
        (Arg("teachers.epsilon", bare=True), "--teacher-epsilon"),
        (Arg("classes", None), "--free-text"),
        (Arg("n_jobs", 3), "n_jobs=3"),
        (Arg("multiline", False), "multiline=False"),
    ],
)
def test_arg_is_rendered_as_flag(arg, expected):
    assert render_flags(Message(t"set {arg}.")) == f"set {expected}."


def test_interpolated_text_is_not_parsed():
    path = "name=2027/part.csv"
    assert render_flags(path) == render_flags(Message(t"{path}")) == path


def find_plain_parameters(source):
    """Line numbers and names of each `parameter=` in the literal text of a message, outside a quoted Python call."""
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) in MESSAGE_TYPES:
            literals = [node for node in ast.walk(call) if isinstance(node, ast.Constant)]
            text = "\0".join(str(node.value) for node in literals)
            for name in re.findall(r"\b([a-z_]+)=(?!=)", re.sub(r"\w\([^()]*\)", "", text)):
                yield call.lineno, name


def test_scan_finds_plain_parameters():
    source = """InvalidInput(f"{x} needs keys=")\nMessage(t"set {Arg('delta')}, or call read(skip=1)")"""
    assert list(find_plain_parameters(source)) == [(1, "keys")]


def test_messages_name_parameters_with_arg():
    assert not [
        f"{path.relative_to(SOURCE)}:{line} {name}="
        for path in SOURCE.rglob("*.py")
        for line, name in find_plain_parameters(path.read_text("utf-8"))
    ]
