"""How a ledger is stored: checksummed JSON records in one SQLite file, changed in durable transactions."""

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from privagg.atomic import create_temp_file
from privagg.errors import LedgerError
from privagg.privacy.guarantee import Neighbors

type Record = dict[str, Any]

SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"pagg")
LOCK_TIMEOUT_SECONDS = 60.0

# A child forked in the middle of a transaction would inherit SQLite's record of a lock that is never released.
_IN_TRANSACTION = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_IN_TRANSACTION.acquire, after_in_parent=_IN_TRANSACTION.release, after_in_child=_IN_TRANSACTION.release
    )


class Records:
    """The records of one ledger, within one transaction. Each has a checksum, which SQLite doesn't provide."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection = connection
        self._path = path

    def find_record(self, kind: str, key: str = "") -> Record | None:
        rows = self._select_records("WHERE kind = ? AND key = ?", kind, json.dumps(key))
        return rows[0] if rows else None

    def get_record(self, kind: str, key: str = "") -> Record:
        """A required record. Its absence means that the file is corrupt."""
        record = self.find_record(kind, key)
        if record is None:
            raise _build_corruption_error(self._path)
        return record

    def list_records(self, kind: str) -> list[Record]:
        """In the order that they were first written."""
        return self._select_records("WHERE kind = ? ORDER BY rowid", kind)

    def put_record(self, kind: str, record: Record, key: str = "") -> None:
        if self.find_record(kind, key) is None:
            self._write_record("size", {"records": self.get_record("size")["records"] + 1})
        self._write_record(kind, record, key)

    def create_schema(self) -> None:
        self._connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        self._connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        self._connection.execute("CREATE TABLE records (kind TEXT, key TEXT, body TEXT, seal TEXT, UNIQUE (kind, key))")
        self._write_record("size", {"records": 1})

    def verify_integrity(self) -> None:
        """Read every record, and raise if one is modified or missing."""
        is_intact = self._connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        if not is_intact or len(self._select_records("")) != self.get_record("size")["records"]:
            raise _build_corruption_error(self._path)

    def _select_records(self, condition: str, *values: str) -> list[Record]:
        rows = self._connection.execute(f"SELECT kind, key, body, seal FROM records {condition}", values).fetchall()
        if any(_compute_checksum(kind, key, body) != checksum for kind, key, body, checksum in rows):
            raise _build_corruption_error(self._path)
        return [json.loads(body) for _, _, body, _ in rows]

    def _write_record(self, kind: str, record: Record, key: str = "") -> None:
        row = kind, json.dumps(key), json.dumps(record)
        self._connection.execute(
            "INSERT INTO records VALUES (?, ?, ?, ?) "
            "ON CONFLICT (kind, key) DO UPDATE SET body = excluded.body, seal = excluded.seal",
            (*row, _compute_checksum(*row)),
        )


@dataclass(frozen=True)
class LedgerFile:
    """An opened ledger file. `identity` detects that another ledger has replaced it at `path`."""

    path: Path
    identity: str
    neighbors: Neighbors

    @contextmanager
    def open_records(self, *, write: bool = False) -> Iterator[Records]:
        with open_transaction(self.path, write=write) as records:
            if records.get_record("identity")["id"] != self.identity:
                raise LedgerError(f"another ledger has replaced {self.path} since it was opened: restore the original")
            yield records


def create_ledger_file(path: Path, contents: Mapping[str, Record]) -> None:
    """Create a ledger unless `path` exists. Creation is atomic, so an empty file always means corruption."""
    if os.path.lexists(path):
        return
    try:
        with create_temp_file(path) as temp_path:
            with closing(sqlite3.connect(temp_path)) as database, database:
                records = Records(database, path)
                records.create_schema()
                for kind, record in contents.items():
                    records.put_record(kind, record)
            _install_file(temp_path, path)
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise LedgerError(
            f"can't create the ledger {path} ({cause}): choose a directory that you can write to, on a disk with space"
        ) from error


def _install_file(temp_path: Path, path: Path) -> None:
    """A rename would replace the ledger of a concurrent process, so creators serialize on an empty database's lock."""
    lock = path.with_name(f".{path.name}.lock")
    with _IN_TRANSACTION, _connect_autocommit(lock) as database:
        database.execute("PRAGMA journal_mode = MEMORY")
        database.execute("BEGIN EXCLUSIVE")
        if not os.path.lexists(path):
            Path(f"{path}-journal").unlink(missing_ok=True)  # SQLite would replay a deleted ledger's journal
            temp_path.rename(path)
    with suppress(OSError):  # the ledger exists, so two holders of the lock can no longer overwrite it
        lock.unlink()


@contextmanager
def open_transaction(path: Path, *, write: bool = False) -> Iterator[Records]:
    """All changes reach the disk when the block ends, or none do. Writers are serialized."""
    try:
        with _IN_TRANSACTION, _connect_autocommit(build_uri(path), uri=True) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("PRAGMA fullfsync = ON")
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _check_format(database, path)
            yield Records(database, path)
            database.execute("COMMIT")
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's own message may quote damaged bytes
        raise _translate_error(error, path) from error


def _connect_autocommit(target: Path | str, *, uri: bool = False) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(target, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, uri=uri))


def build_uri(path: PurePath) -> str:
    """A URI that never creates the file, and only reads one that is write-protected."""
    # Unlike `as_uri`, this keeps the server of a Windows network path in the path, as SQLite needs.
    quoted = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file:///{quoted.removeprefix('/')}?mode=rw"


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    (application,) = database.execute("PRAGMA application_id").fetchone()
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if application != _APPLICATION_ID or version < 1:
        raise _build_corruption_error(path)
    if version > SCHEMA_VERSION:
        raise LedgerError(
            f"the ledger {path} has schema version {version}, and this privagg reads up to {SCHEMA_VERSION}: upgrade it"
        )


def _compute_checksum(*fields: object) -> str:
    return hashlib.sha256("\n".join(map(str, fields)).encode()).hexdigest()[:16]


def _build_corruption_error(path: Path) -> LedgerError:
    return LedgerError(
        f"{path} is damaged, or isn't a privagg ledger: check the path, or restore a copy that holds every charge"
    )


def _translate_error(error: Exception, path: Path) -> LedgerError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_CANTOPEN and not os.path.lexists(path):
        return LedgerError(
            f"there is no ledger at {path}: check the path, or create one with a total, as `privagg ledger init` does"
        )
    hint = {
        sqlite3.SQLITE_BUSY: "another program is holding it, so close that and try again",
        sqlite3.SQLITE_CANTOPEN: "it must be a file that you can write to, in a directory that you can write to",
        sqlite3.SQLITE_READONLY: "you need permission to write to both the file and its directory",
        sqlite3.SQLITE_FULL: "free some space and try again",
        sqlite3.SQLITE_IOERR: "check that the disk works and has space",
    }.get(code)
    return LedgerError(f"can't use the ledger {path} ({error}): {hint}") if hint else _build_corruption_error(path)
