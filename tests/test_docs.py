"""The examples in the docs and docstrings run and print what is shown, and their links lead somewhere."""

import doctest
import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import privagg as pa
from privagg.cli import app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
NUMBER = re.compile(r"\d(?:[\d,]*\d)?(?:\.\d+)?(?:e[+-]?\d+)?")
NUMBER_TOLERANCE = 0.1  # another processor's rounding can change the last digits of a search
FIXED_KEYS = """
import random, types, privagg.privacy.noise
privagg.privacy.noise.secrets = types.SimpleNamespace(token_bytes=random.Random(0).randbytes)
"""
RUN_CLI = "import sys, privagg.cli; sys.exit(privagg.cli.main())"


def get_page_id(page):
    return str(page.relative_to(ROOT))


def find_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def find_commands(page):
    script = "".join(find_blocks(page, "sh")).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"^(?:uv run )?privagg (.*)", script, re.MULTILINE)]


def find_printed_examples(page, language):
    """Each text block whose nearest earlier block is runnable code in this language."""
    examples, source_language = [], None
    for label, body in re.findall(
        r"^```([^\n]+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    ):
        if label != "text":
            source_language = label
        elif source_language == language:
            examples.append(body)
    return examples


def run_python(code, directory, arguments=()):
    """Returns what the code printed. Its noise is the same in every run, as if the operating system's keys were."""
    shutil.copytree(ROOT / "examples/data", directory / "examples/data", dirs_exist_ok=True)
    (directory / "page.py").write_text(FIXED_KEYS + code, encoding="utf-8")
    process = subprocess.run(
        [sys.executable, "page.py", *arguments], cwd=directory, capture_output=True, encoding="utf-8", timeout=300
    )
    assert process.returncode == 0, f"{arguments}\n{process.stderr}"
    return process.stdout + process.stderr


def parse_line(line):
    numbers = [float(number.replace(",", "")) for number in NUMBER.findall(line)]
    return "".join(NUMBER.sub("#", line).split()), numbers


def find_missing_line(example, output):
    """The first line of an example, if any, that the output lacks in that order. A line of "..." skips some."""
    printed_lines = map(parse_line, output.splitlines())
    for line in example.splitlines():
        words, numbers = parse_line(line)
        if words.strip(".") and (words, pytest.approx(numbers, rel=NUMBER_TOLERANCE)) not in printed_lines:
            return line
    return None


def check_printed_examples(page, language, output):
    for example in find_printed_examples(page, language):
        assert find_missing_line(example, output) is None, f"the real output is:\n{output}"


@pytest.mark.parametrize(
    ("example", "missing_line"),
    [("age 1,010\n...\nend", None), ("age 2,000", "age 2,000"), ("pay 1,000", "pay 1,000"), ("end\nrows 5", "rows 5")],
)
def test_outdated_printed_example_is_detected(example, missing_line):
    assert find_missing_line(example, "age  1,000\nrows 5\nend") == missing_line


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if find_blocks(page, "python")], ids=get_page_id)
def test_python_examples(page, tmp_path):
    check_printed_examples(page, "python", run_python("\n".join(find_blocks(page, "python")), tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if find_commands(page)], ids=get_page_id)
def test_shell_examples(page, tmp_path):
    outputs = [run_python(RUN_CLI, tmp_path, arguments) for arguments in find_commands(page)]
    check_printed_examples(page, "sh", "".join(outputs))


@pytest.mark.slow
@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_docstring_examples(module, tmp_path_factory, monkeypatch):
    for example in doctest.DocTestFinder().find(importlib.import_module(module), globs={"np": np, "pa": pa}):
        monkeypatch.chdir(tmp_path_factory.mktemp("docstring"))
        assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: privagg\.(\w+)$", (ROOT / "docs/reference.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(pa.__all__)


def test_the_command_line_page_has_every_command_and_flag():
    def list_names(command):
        for option in command.params:
            yield from (flag for flag in (*option.opts, *option.secondary_opts) if flag.startswith("--"))
        for word, subcommand in getattr(command, "commands", {}).items():
            yield word
            yield from list_names(subcommand)

    words = re.findall(r"[\w-]+", (ROOT / "docs/cli.md").read_text(encoding="utf-8"))
    assert set(list_names(app)) <= set(words)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
