"""Builds the docs site. The pages are written for the repository, so a staged copy gets the site's links."""

import argparse
import posixpath
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Files from outside docs/: each path in the repository, and its path on the site.
EXTERNAL_FILES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "LICENSE": "LICENSE.txt",
    "examples/data/README.md": "example-data.md",
    "examples/prediction_vectors.py": "prediction_vectors.py",
}


def get_site_path(path: str) -> str:
    return EXTERNAL_FILES.get(path, path.removeprefix("docs/"))


def convert_page(path: str) -> str:
    def convert_link(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
        return posixpath.relpath(get_site_path(target), posixpath.dirname(get_site_path(path)) or ".")

    markdown = (ROOT / path).read_text(encoding="utf-8")
    markdown = re.sub(r"^(```\w+) no-run$", r"\1", markdown, flags=re.MULTILINE)  # a marker for tests/test_docs.py
    return re.sub(r"(?<=\]\()(?!https?:)[^)#\s]+", convert_link, markdown)


def stage_docs(directory: Path) -> None:
    files = [path for path in (ROOT / "docs").rglob("*.*") if path.suffix not in (".py", ".pyc")]
    for path in [*EXTERNAL_FILES, *(file.relative_to(ROOT).as_posix() for file in files)]:
        target = directory / "docs" / get_site_path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(convert_page(path).encode() if path.endswith(".md") else (ROOT / path).read_bytes())
    shutil.copytree(ROOT / "src", directory / "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "mkdocs.yml", directory)


def link_docstring_paths(page: Path) -> None:
    """Link the guides and proofs that docstrings name by their paths."""
    html = page.read_text(encoding="utf-8")
    page.write_text(re.sub(r"\bdocs/([\w/-]+)\.md", r'<a href="\1.html">\1</a>', html), encoding="utf-8")


def build_site(output_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as staging:
        stage_docs(Path(staging))
        subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=staging, check=True)
        link_docstring_paths(Path(staging, "site/reference.html"))
        shutil.copytree(Path(staging, "site"), output_directory, dirs_exist_ok=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-directory", type=Path, default=ROOT / "site")
    build_site(parser.parse_args().output_directory)
