import json
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from privagg import Ledger
from privagg.cli import run_command

EXAMPLES = Path(__file__).parents[2] / "examples" / "data"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def privagg(tmp_path, monkeypatch, capsys):
    """Runs a command in a directory that holds rows.csv, votes.csv and the ledger budget.db."""
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).normal([10, -20, 30], 1, (1000, 3))
    np.savetxt("rows.csv", rows, delimiter=",", header="x,y,z", comments="", fmt="%.4f")
    shutil.copy(EXAMPLES / "fashion_votes.csv", "votes.csv")
    Ledger("budget.db", epsilon=3, delta=1e-3)

    def invoke_command(line):
        status = run_command(shlex.split(line))
        return Outcome(status, *capsys.readouterr())

    return invoke_command
