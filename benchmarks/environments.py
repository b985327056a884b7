"""A virtual environment for a peer library, whose requirements conflict with this project's."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


def create_environment(directory: Path, base_python: str, packages: Sequence[str]) -> Path:
    """Creates it under `directory` with uv, and returns its interpreter. `base_python` is a path or a version."""
    python = directory / "env" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    subprocess.run(["uv", "venv", "-q", "--no-project", "--python", base_python, directory / "env"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", python, *packages], check=True, cwd=directory)
    return python
