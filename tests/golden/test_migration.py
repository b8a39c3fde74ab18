"""Stores and exports of format 1 are upgraded whole, and their unended runs go on."""

import itertools
import json
import shutil
import signal
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

import kortecx
from kortecx.errors import StorageError
from kortecx.formats import import_runs
from kortecx.storage import open_backend, upkeep
from kortecx.storage.engine.schema import MIGRATIONS
from kortecx.storage.sqlite._presence import Presence
from kortecx.testing.contract._given import owned_run
from tests.golden import unended
from tests.support.postgres import connect
from tests.support.processes import output_of, python

GOLDEN = Path(__file__).parent / "unended-1"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())


def sale(who):
    return [f"{who} paid 50", f"{who} paid 50", who]


RESULTS = {
    "killed in a step": 5,
    "killed in a nested step": sale("a"),
    "killed in an effect": sale("b"),
    "killed in an idempotent effect": sale("c"),
    "approved": ["d paid 5", True],
    "awaiting approval": ["e paid 5", True],
    "awaiting an answer": [9, "yes"],
    "queued": sale("f"),
}
# What had not committed, and nothing else. Each sale charges twice, and b's first is settled.
STILL_TO_DO = [
    *("reply 3", "reply 4"),
    *("price a's ink", "charge a", "charge a", "notify a", "notified a"),
    *("charge b", "notify b", "notified b"),
    *("notify c", "notified c"),
    *("ship d", "ship e"),
    *("price f's pen", "price f's ink", "charge f", "charge f", "notify f", "notified f"),
]


def is_postgres(location):
    return location.startswith("postgresql://")


def restore(location):
    """Put the store of format 1 at `location`, and return what is known of it."""
    if not is_postgres(location):
        Path(location).mkdir(exist_ok=True)
        shutil.copy(GOLDEN / "journal.db", location)
        return EXPECTED["sqlite"]
    dump = (GOLDEN / "postgres.sql").read_text()
    with connect(location) as connection:
        connection.execute(dump.replace("golden", location.rpartition("=")[2]))
    return EXPECTED["postgres"]


def plain_connection(location):
    """One that upgrades nothing."""
    if is_postgres(location):
        return connect(location)
    return closing(sqlite3.connect(Path(location, "journal.db"), isolation_level=None))


def contents_of(location):
    """Every table's name, columns and rows."""
    tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if is_postgres(location):
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    found = {}
    with plain_connection(location) as connection:
        for (table,) in set(connection.execute(tables).fetchall()) - {("no_crash",)}:
            rows = connection.execute(f"SELECT * FROM {table}")
            found[table] = ([column[0] for column in rows.description], set(rows.fetchall()))
    # The first writer after a dead one moves seq past its reservation, with or without a migration.
    found.pop("reservations")
    found["journal_meta"] = {row for row in found["journal_meta"][1] if row[0] != "seq_floor"}
    return found


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    path = tmp_path / "ledger"
    path.touch()
    monkeypatch.setenv("LEDGER", str(path))
    return path


def without_random_parts(line):
    return " ".join(line.split()[:2]) if line.startswith(("notify", "ship")) else line


def finish_all(store, expected, ledger):
    runs = expected["runs"]
    assert upkeep.verify(store.backend).problems == []
    assert store.resume(runs["killed in an effect"]).status == "paused"
    [doubt] = store.journal.pending("effect", run_id=runs["killed in an effect"])
    store.settle(doubt.run_id, doubt.step, happened=True, result="b paid 50")
    for waiting in store.journal.pending("approval"):
        asks = waiting.run_id == runs["awaiting an answer"]
        store.approve(waiting.approval_id, answer="yes" if asks else None)

    store.worker().run_until_idle()
    # No worker takes a run that was imported.
    results = {part: store.resume(run_id).result() for part, run_id in runs.items()}

    assert results == RESULTS
    lines = ledger.read_text().splitlines()
    assert Counter(map(without_random_parts, lines)) == Counter(STILL_TO_DO)
    [first_try] = [line for line in expected["ledger"] if line.startswith("notify c")]
    assert first_try in lines, "an idempotent effect fires again with the key that it had"
    assert upkeep.verify(store.backend).problems == []


def test_unended_runs_of_a_store_go_on_and_repeat_nothing(location, ledger):
    expected = restore(location)
    with kortecx.open(location, app=unended, create=False) as store:
        finish_all(store, expected, ledger)


def test_worker_takes_the_runs_that_could_go_on(location):
    runs = restore(location)["runs"]
    with open_backend(location, create=False) as backend:
        leases = backend.leases.claim(["chat", "sale", "delivery", "survey"], 60, 100)

    waiting = {runs["awaiting approval"], runs["awaiting an answer"]}
    assert {lease.run_id for lease in leases} == set(runs.values()) - waiting


def test_unended_runs_of_an_export_go_on_and_repeat_nothing(location, ledger):
    with kortecx.open(location, app=unended) as store:
        import_runs(store.backend, GOLDEN / "runs.jsonl")
        finish_all(store, EXPECTED["sqlite"], ledger)


KILLED_AT_A_STATEMENT = """
import itertools, os, signal, sys
from kortecx.storage import open_backend
from kortecx.storage.postgres._session import Session
from kortecx.storage.sqlite._database import Connection

def open_and_die_before(fatal):
    statements = itertools.count(1)
    for connection in (Session, Connection):
        def execute(self, sql, params=(), execute=connection.execute):
            if next(statements) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return execute(self, sql, params)
        connection.execute = execute
    open_backend(sys.argv[1], create=False)

for line in sys.stdin:
    if not (pid := os.fork()):
        open_and_die_before(int(line))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


def test_migration_that_is_killed_at_any_statement_leaves_format_1_whole(location, ledger):
    expected = restore(location)
    before = contents_of(location)
    with python(KILLED_AT_A_STATEMENT, location) as opener:
        for statement in itertools.count(1):
            print(statement, file=opener.stdin)
            if (ending := int(opener.stdout.readline())) == 0:
                break
            assert ending == -signal.SIGKILL
            assert contents_of(location) == before

    assert statement > len(MIGRATIONS[1])
    with kortecx.open(location, app=unended, create=False) as store:
        finish_all(store, expected, ledger)


@pytest.fixture
def live_owner(location):
    """The number of an owner that is alive, and that has not opened the store."""
    if is_postgres(location):
        with connect(location) as connection:
            [(owner, _)] = connection.execute(
                "SELECT pg_backend_pid(), pg_advisory_lock(pg_backend_pid())"
            )
            yield owner
    else:
        Path(location).mkdir()
        presence = Presence(str(Path(location, "owners")))
        yield presence.enter()
        presence.leave()


def test_upgrade_is_refused_while_a_process_of_format_1_executes_a_run(location, live_owner):
    run_id = restore(location)["runs"]["queued"]
    with plain_connection(location) as connection:
        connection.execute(
            f"UPDATE runs SET owner = {live_owner}, owner_name = 'pid 7', expires_ms = {2**62} "
            f"WHERE run_id = '{run_id}'"
        )
    before = contents_of(location)

    with pytest.raises(StorageError, match=r"older kortecx \(pid 7\).*stop the older processes"):
        open_backend(location)
    assert contents_of(location) == before


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT r.run, r.epoch, r.owner, r.has_effects FROM runs r",
        "UPDATE runs SET epoch = epoch + 1, ticket = 1",
    ],
    ids=["append", "lease"],
)
def test_idle_process_of_format_1_can_write_nothing_after_the_upgrade(location, statement):
    restore(location)
    with plain_connection(location) as old:
        old.execute(statement)
        open_backend(location).close()
        with pytest.raises((sqlite3.OperationalError, psycopg.errors.UndefinedColumn)):
            old.execute(statement)


def test_read_only_folder_is_read_and_left_as_it_is():
    reader = """
    import os, sys
    from kortecx.errors import StorageError
    from kortecx.facts import Noted
    from kortecx.storage import open_backend, sidecars, upkeep
    feedback, verify = sidecars.feedback, upkeep.verify
    open_backend(":memory:").close()
    if os.geteuid() == 0:
        os.setuid(65534)
    backend = open_backend(sys.argv[1], create=False)
    report = verify(backend)
    print(report.ok, report.runs, [row.comment for row in feedback(backend).list().rows])
    try:
        backend.journal.append(backend.journal.read()[0].run_id, [Noted("a")])
    except StorageError as error:
        print(error)
    """
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        shutil.copytree(GOLDEN.with_name("format-1"), name, dirs_exist_ok=True)
        before = {path: path.read_bytes() for path in Path(name).iterdir()}
        for path in (*before, Path(name)):
            path.chmod(0o555)

        assert output_of(reader, name).splitlines() == [
            "True 4 ['good']",
            f"The store at {name} is read-only; make it writable, or work on a copy.",
        ]
        assert {path: path.read_bytes() for path in Path(name).iterdir()} == before


def test_roles_keep_their_rights_whoever_upgrades(cluster):
    def url_of(role):
        address = f"127.0.0.1:{urlsplit(cluster.url).port}"
        return f"postgresql://{role}:secret@{address}/postgres?schema=golden"

    with psycopg.connect(cluster.url, autocommit=True) as admin:
        for role in ("app", "worker", "viewer"):
            admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
        admin.execute("GRANT CREATE ON DATABASE postgres TO app")
    restore(url_of("app"))
    with connect(url_of("app")) as app:
        app.execute("""GRANT USAGE ON SCHEMA golden TO worker, viewer;
            GRANT ALL ON ALL TABLES IN SCHEMA golden TO worker;
            GRANT ALL ON ALL SEQUENCES IN SCHEMA golden TO worker;
            GRANT SELECT ON ALL TABLES IN SCHEMA golden TO viewer""")
    with pytest.raises(StorageError, match=r"has format 1.*as the role that owns its tables"):
        open_backend(url_of("worker"))

    open_backend(f"{cluster.url}?schema=golden").close()

    lacking = """SELECT relname FROM pg_class WHERE relnamespace = 'golden'::regnamespace
        AND relkind = 'r' AND NOT has_table_privilege(oid, ?)"""
    for role, right in (("app", "TRUNCATE"), ("worker", "INSERT"), ("viewer", "SELECT")):
        with open_backend(url_of(role)) as backend:
            assert backend.db.query(lacking, (right,)) == []
    with open_backend(url_of("worker")) as worker, open_backend(url_of("viewer")) as viewer:
        assert viewer.journal.run(owned_run(worker).run_id).held
        assert "facts" in {name for (name,) in viewer.db.query(lacking, ("INSERT",))}
