"""URLs, passwords, roles and schemas."""

import socket
import subprocess
import sys
import traceback
from urllib.parse import quote, urlsplit

import psycopg
import pytest

import kortecx
from kortecx.errors import InvalidInput, KortecxError, StorageError
from kortecx.facts import Noted
from kortecx.storage import open_backend
from kortecx.storage.upkeep import verify
from kortecx.testing.contract._given import new_run
from tests.support.cluster import programs
from tests.support.postgres import connect, fresh_schema

SECRET = "hunter2"


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:{secret}@127.0.0.1:{port}/db",
        "postgres://me@127.0.0.1:{port}/db?password={secret}&schema=runs",
        "postgresql://me:a@{secret}@127.0.0.1:{port}/db",
        "postgresql://me:12/{secret}@127.0.0.1:{port}/db",
        "postgresql://me:{secret}/a@127.0.0.1:{port}/db",
        "postgresql://me:{secret}%zz@127.0.0.1:{port}/db",
        "postgresql://me:{secret}@[::1:{port}/db",
        "postgresql://me:{secret}@127.0.0.1:{port}/db?no_such_option=1",
        "postgresql://me:{secret}@127.0.0.1:{port}/db?schema=a;b",
    ],
)
def test_password_is_in_no_refusal_or_log(url, closed_port, caplog):
    with caplog.at_level("DEBUG"), pytest.raises(KortecxError) as refusal:
        open_backend(url.format(secret=SECRET, port=closed_port))
    assert "\n" not in str(refusal.value)
    assert SECRET not in "".join(traceback.format_exception(refusal.value)) + caplog.text


@pytest.mark.parametrize("schema", ["", "Runs", "1st", "pg_catalog", 'a"b', "a" * 64])
def test_schema_name_must_be_plain(schema, closed_port):
    with pytest.raises(InvalidInput, match="lowercase letters"):
        open_backend(f"postgresql://127.0.0.1:{closed_port}/db?schema={schema}")


def test_stores_in_two_schemas_share_nothing(backend, postgres_server):
    new_run(backend, key="k")
    with fresh_schema(postgres_server) as url, open_backend(url) as other:
        new_run(other, key="k")
        assert (backend.journal.head(), other.journal.head()) == (1, 1)


def test_schema_that_has_other_tables_of_our_names_is_left_alone(location):
    with connect(location) as connection:
        connection.execute(f"CREATE SCHEMA {location.rpartition('=')[2]}")
        connection.execute("CREATE TABLE runs (theirs int)")
        with pytest.raises(StorageError, match="give it a schema of its own"):
            open_backend(location)
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        assert connection.execute(tables).fetchall() == [("runs",)]


def test_read_only_session_reads_and_refuses_writes(location, backend):
    run_id = new_run(backend)
    options = quote("-c default_transaction_read_only=on")
    with open_backend(f"{location}&options={options}") as reader:
        assert reader.journal.read() == backend.journal.read()
        with pytest.raises(StorageError, match="is read-only; connect to the primary"):
            reader.journal.append(run_id, [Noted("a")])


def test_roles_need_only_the_rights_that_the_manual_names(cluster):
    def url_of(role, password=SECRET):
        return f"postgresql://{role}:{password}@127.0.0.1:{urlsplit(cluster.url).port}/postgres"

    with psycopg.connect(cluster.url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE app LOGIN PASSWORD '{SECRET}'")
        with pytest.raises(StorageError, match="password authentication failed") as refusal:
            open_backend(url_of("app", SECRET + "x"))
        assert SECRET not in str(refusal.value)
        with pytest.raises(StorageError, match=r"refused this role .*; grant it"):
            open_backend(url_of("app"))

        admin.execute("CREATE SCHEMA kortecx AUTHORIZATION app")
        admin.execute(f"CREATE ROLE viewer LOGIN PASSWORD '{SECRET}' IN ROLE pg_read_all_data")
    with open_backend(url_of("app")) as app, open_backend(url_of("viewer")) as viewer:
        run_id = new_run(app)
        assert SECRET not in app.location
        assert viewer.journal.run(run_id) == app.journal.run(run_id)
        with pytest.raises(StorageError, match="refused this role"):
            viewer.journal.append(run_id, [Noted("a")])


def test_missing_driver_names_the_extra(closed_port):
    program = f"""import sys; sys.modules["psycopg"] = None
from kortecx.storage import open_backend
open_backend("postgresql://127.0.0.1:{closed_port}/db")"""
    failed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert failed.stderr.strip().endswith('pip install ".[postgres]"')


def restored_from_a_dump(cluster):
    copy = cluster.url.removesuffix("postgres") + "restored"
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE restored")
    dump = subprocess.check_output([programs() / "pg_dump", "--schema=kortecx", cluster.url])
    subprocess.check_output([programs() / "psql", "-v", "ON_ERROR_STOP=1", copy], input=dump)
    return copy


def test_runs_that_had_not_ended_in_a_dump_wait_for_a_person(cluster, caplog):
    fired = []
    charge = kortecx.step(lambda: fired.append(1), name="charge", effect=True)
    flow = kortecx.workflow(lambda: charge(), name="flow")

    def work(url):
        with kortecx.open(url, app=[flow]) as store:
            store.worker().run_until_idle()

    with kortecx.open(cluster.url, app=[flow]) as live:
        run = live.start(flow)
    copy = restored_from_a_dump(cluster)
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        admin.execute("VACUUM (FULL, FREEZE)")  # Rewriting the tables is no restore.
    work(cluster.url)
    assert fired == [1]

    work(copy)
    assert fired == [1]
    assert "restored from a dump" in caplog.text
    with kortecx.open(copy, app=[flow]) as restored:
        assert restored.resume(run.id).status == "finished"
        restored.start(flow)
    work(copy)
    assert fired == [1, 1, 1]


def test_store_restored_from_pg_dump_carries_on(cluster):
    with open_backend(cluster.url) as source:
        run_id = new_run(source, Noted("a"))
        log = source.journal.stored()
    with open_backend(restored_from_a_dump(cluster), create=False) as restored:
        assert restored.journal.stored() == log
        first, second = (restored.journal.append(run_id, [Noted("b")]).seq for _ in "12")
        assert log[-1].seq < first == second - 1
        assert verify(restored).ok
