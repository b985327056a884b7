"""The ledger under races, SIGKILL, corruption and write failures."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path, PureWindowsPath

import pytest

from privagg import BudgetExceeded, Guarantee, Ledger, LedgerError
from privagg.privacy.ledger_file import build_uri

COST = Guarantee(0.1, 0.0, "replace")

# Forks happen in a process of their own, which has none of the test run's threads.
PRELUDE = """
import os, random, resource, signal, sys, threading, time
from privagg import BudgetExceeded, Guarantee, Ledger, LedgerError
from privagg.privacy.costs import Gaussian
from privagg.privacy.release import Release
path, cost = sys.argv[1], Guarantee(0.1, 0.0, "replace")

def fork_child(work):
    if child := os.fork():
        return child
    try:
        work()
    except BudgetExceeded:
        os._exit(0)
    except BaseException as error:
        os.write(2, repr(error).encode())
    os._exit(1)

def report_release(_=None):
    os.write(1, b"+")

def spend_budget(ledger, on_release=report_release):
    while True:
        ledger.charge(cost, purpose="test")
        on_release()

def spend_series(releases, on_release=report_release):
    series = Ledger(path, epsilon=1, delta=1e-6).series("s", epsilon=1, delta=1e-6, releases=releases)
    while True:
        Release.from_arguments(budget=series).run_mechanism(Gaussian(), on_release, unit="row", subject="test")

def kill_after_first_release(work):
    reader, writer = os.pipe()
    child = fork_child(lambda: work(lambda _=None: (report_release(), os.write(writer, b"."))))
    os.close(writer)  # so that the read returns if the child exits early
    assert os.read(reader, 1), "the child exited without a release"
    time.sleep(random.uniform(0, 0.03))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    os.close(reader)
"""

posix = pytest.mark.skipif(sys.platform == "win32", reason="forks and POSIX permissions")


def run_script(script, path):
    process = subprocess.run(
        [sys.executable, "-c", PRELUDE + script, path], capture_output=True, text=True, timeout=120
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path / "budget.db", epsilon=3.0, delta=1e-5)
    for _ in range(3):
        ledger.charge(COST, purpose="test")
    return ledger


@posix
@pytest.mark.slow
def test_concurrent_processes_create_once_and_spend_exactly_total(tmp_path):
    script = """
rename = os.rename
os.rename = lambda *paths: (time.sleep(0.2), rename(*paths))  # long enough for every other process to find no ledger
children = [fork_child(lambda: spend_budget(Ledger(path, epsilon=5, delta=0))) for _ in range(8)]
assert not any(os.waitpid(child, 0)[1] for child in children)
"""
    assert run_script(script, tmp_path / "b.db") == "+" * 50
    assert Ledger(tmp_path / "b.db").spent.epsilon == 5
    assert [path.name for path in tmp_path.iterdir()] == ["b.db"]


@posix
@pytest.mark.slow
def test_concurrent_processes_charge_series_once_and_exhaust_it(tmp_path):
    script = """
children = [fork_child(lambda: spend_series(40)) for _ in range(8)]
assert not any(os.waitpid(child, 0)[1] for child in children)
"""
    assert run_script(script, tmp_path / "b.db") == "+" * 40
    assert len(Ledger(tmp_path / "b.db").charges) == 1


@posix
@pytest.mark.slow
def test_series_counts_every_release_after_sigkill(tmp_path):
    script = """
random.seed(0)
for _ in range(20):
    kill_after_first_release(lambda on_release: spend_series(10**6, on_release))
"""
    releases = len(run_script(script, tmp_path / "b.db"))
    series = Ledger(tmp_path / "b.db").series("s")
    assert 20 <= releases <= len(series.history) == 10**6 - series.remaining <= releases + 20
    assert len(Ledger(tmp_path / "b.db").charges) == 1


def test_windows_network_uri_has_no_authority():
    network = build_uri(PureWindowsPath(r"\\server\share\a b.db"))
    assert network == "file:////server/share/a%20b.db?mode=rw"
    assert build_uri(PureWindowsPath(r"C:\b.db")) == "file:///C:/b.db?mode=rw"


def test_creation_needs_no_hard_links(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "link")
    assert Ledger(tmp_path / "b.db", epsilon=1, delta=0).remaining.epsilon == 1


@posix
def test_sigkill_during_creation_leaves_no_ledger(tmp_path):
    script = """
def kill_during_creation():
    os.rename = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
    Ledger(path, epsilon=1, delta=0)
assert os.waitpid(fork_child(kill_during_creation), 0)[1] == signal.SIGKILL
"""
    run_script(script, tmp_path / "b.db")
    assert Ledger(tmp_path / "b.db", epsilon=2, delta=0).remaining.epsilon == 2


def test_stale_journal_is_not_replayed(ledger):
    journal = Path(f"{ledger.path}-journal")
    with closing(sqlite3.connect(ledger.path, isolation_level=None)) as database:
        database.executescript("PRAGMA synchronous = OFF; BEGIN; DELETE FROM records")
        stale_journal = journal.read_bytes()
    ledger.path.unlink()
    journal.write_bytes(stale_journal)
    assert Ledger(ledger.path, epsilon=1, delta=0).remaining.epsilon == 1


def test_threads_spend_exactly_total(ledger):
    def try_charge(_):
        with suppress(BudgetExceeded):
            ledger.charge(COST, purpose="test")
            return 1
        return 0

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(try_charge, range(40))) == 27


@posix
def test_fork_during_charge_neither_deadlocks_nor_overspends(tmp_path):
    script = """
import contextlib, warnings
warnings.simplefilter("ignore", DeprecationWarning)
ledger = Ledger(path, epsilon=6, delta=0)
def spend_in_thread():
    with contextlib.suppress(BudgetExceeded):
        spend_budget(ledger)
threading.Thread(target=spend_in_thread).start()
children = [fork_child(lambda: spend_budget(ledger)) for _ in range(6)]
assert not any(os.waitpid(child, 0)[1] for child in children)
"""
    assert run_script(script, tmp_path / "b.db") == "+" * 60


@posix
@pytest.mark.parametrize("kills", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_every_release_is_charged_after_sigkill(tmp_path, kills):
    script = f"""
random.seed(0)
for _ in range({kills}):
    kill_after_first_release(lambda on_release: spend_budget(Ledger(path, epsilon=1e6, delta=0), on_release))
"""
    releases = len(run_script(script, tmp_path / "b.db"))
    ledger = Ledger(tmp_path / "b.db")
    assert kills <= releases <= len(ledger.charges) <= releases + kills
    assert ledger.spent.epsilon == len(ledger.charges) / 10


@posix
@pytest.mark.parametrize(("directory_mode", "file_mode"), [(0o555, 0o666), (0o777, 0o444)])
def test_read_only_ledger_is_readable_but_not_chargeable(ledger, directory_mode, file_mode):
    script = """
if os.geteuid() == 0:
    os.setuid(65534)  # permissions don't bind root
ledger = Ledger(path)
print(ledger.spent.epsilon)
for attempt in [lambda: spend_budget(ledger), lambda: Ledger(path + "2", epsilon=1, delta=0)]:
    try:
        attempt()
    except LedgerError as error:
        print(error)
"""
    with tempfile.TemporaryDirectory() as directory:  # pytest's own directories are closed to other users
        path = Path(shutil.copy(ledger.path, directory))
        path.chmod(file_mode)
        path.parent.chmod(directory_mode)
        spent, *errors = run_script(script, path).splitlines()
    assert spent == "0.3"
    assert len(errors) == (2 if directory_mode == 0o555 else 1)
    assert all("write" in error and not error.startswith("+") for error in errors)


@posix
def test_failed_write_releases_nothing_and_preserves_ledger(ledger):
    script = """
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for attempt in [lambda: spend_budget(Ledger(path)), lambda: Ledger(path + "2", epsilon=1, delta=0)]:
    try:
        attempt()
    except LedgerError as error:
        print(error)
"""
    charging, creating = run_script(script, ledger.path).splitlines()
    assert charging.startswith("can't use the ledger")
    assert "space" in charging
    assert creating.startswith("can't create the ledger")
    assert Ledger(ledger.path).spent.epsilon == 0.3
    assert list(ledger.path.parent.iterdir()) == [ledger.path]


def test_full_disk_raises_and_preserves_ledger(ledger, monkeypatch):
    connect = sqlite3.connect

    def connect_with_page_limit(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_page_limit)
    with pytest.raises(LedgerError, match="free some space"):
        ledger.charge(COST, purpose="long " * 2000)
    assert Ledger(ledger.path).spent.epsilon == 0.3


CORRUPTIONS = {
    "empty": lambda data: b"",
    "one byte": lambda data: data[:1],
    "header only": lambda data: data[:100],
    "last page gone": lambda data: data[:-4096],
    "cut within a page": lambda data: data[:-100],
    "zeroed": lambda data: bytes(len(data)),
    "text": lambda data: b"a,b\n1,2\n" * 99,
    "spent lowered": lambda data: data.replace(b'"3/10"', b'"1/10"'),
    "total raised": lambda data: data.replace(b'"epsilon": 3.0', b'"epsilon": 9.0'),
}


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_corruption_raises_without_resetting_budget(ledger, kind):
    damaged = CORRUPTIONS[kind](ledger.path.read_bytes())
    ledger.path.write_bytes(damaged)
    with pytest.raises(LedgerError, match="damaged"):
        Ledger(ledger.path, epsilon=3.0, delta=1e-5)
    with pytest.raises(LedgerError, match="damaged"):
        ledger.charge(COST, purpose="test")
    assert ledger.path.read_bytes() == damaged


def test_bit_flip_is_detected_or_harmless(ledger):
    data, expected = ledger.path.read_bytes(), ledger.to_dict()
    detected_count = 0
    for position in [position for position, byte in enumerate(data) if byte][::3]:
        ledger.path.write_bytes(data[:position] + bytes([data[position] ^ 1 << position % 8]) + data[position + 1 :])
        try:
            assert Ledger(ledger.path).to_dict() == expected
        except LedgerError:
            detected_count += 1
    assert detected_count > 200


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("PRAGMA user_version = 2", "schema version 2"),
        ("PRAGMA application_id = 0", "isn't a privagg ledger"),
        ("DELETE FROM records WHERE kind = 'charge'", "damaged"),
        ("DELETE FROM records", "damaged"),
        ("DROP TABLE records", "damaged"),
    ],
)
def test_foreign_or_edited_database_is_rejected(ledger, edit, message):
    with closing(sqlite3.connect(ledger.path)) as connection, connection:
        connection.execute(edit)
    with pytest.raises(LedgerError, match=message):
        Ledger(ledger.path, epsilon=3.0, delta=1e-5)


def test_deleted_or_replaced_file_raises(ledger):
    ledger.path.unlink()
    with pytest.raises(LedgerError, match="no ledger"):
        ledger.charge(COST, purpose="test")
    assert not ledger.path.exists()
    Ledger(ledger.path, epsilon=3.0, delta=1e-5)
    with pytest.raises(LedgerError, match="replaced"):
        ledger.charge(COST, purpose="test")


@pytest.mark.parametrize("name", ["", "missing/b.db"])
def test_directory_or_missing_parent_raises(tmp_path, name):
    with pytest.raises(LedgerError, match="directory"):
        Ledger(tmp_path / name, epsilon=1, delta=0)
