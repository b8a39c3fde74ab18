"""A real PgBouncer, in each of its modes."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from kortecx.errors import StorageError
from kortecx.facts import Noted
from kortecx.storage import open_backend
from kortecx.testing.contract._given import eventually, facts_of, owned_run, row
from tests.support.cluster import free_port
from tests.support.services import unavailable

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextmanager
def pooler(location, settings):
    """The URL of the same store, through a pooler."""
    if PGBOUNCER is None:
        unavailable("PgBouncer is not installed")
    server = urlsplit(location)
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        config = Path(folder, "pgbouncer.ini")
        config.write_text(
            f"[databases]\n* = host={server.hostname} port={server.port or 5432} "
            f"user={server.username} password={server.password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
            f"unix_socket_dir =\nauth_type = any\n{settings}\n"
        )
        user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        with subprocess.Popen([PGBOUNCER, "--quiet", config], user=user) as process:
            try:
                eventually(lambda: is_listening(port))
                yield server._replace(netloc=f"{server.username}@127.0.0.1:{port}").geturl()
            finally:
                process.kill()


def settings_of_sessions(url, count):
    """What other clients of the pooler find, on `count` server sessions at once."""
    sql = "SELECT name, setting FROM pg_settings WHERE name <> 'application_name'"
    clients = [psycopg.connect(url.rpartition("schema=")[0][:-1]) for _ in range(count)]
    found = [client.execute(sql).fetchall() for client in clients]
    for client in clients:
        client.rollback()
        client.close()
    return found


@pytest.mark.parametrize(
    ("settings", "sessions"),
    [
        ("default_pool_size = 1", 1),
        ("default_pool_size = 3", 3),
        ("default_pool_size = 2\nserver_round_robin = 1", 2),
    ],
    ids=["one session", "several", "lent in turn"],
)
def test_transaction_mode_is_refused_and_its_other_clients_see_no_trace(
    location, settings, sessions
):
    with pooler(location, f"pool_mode = transaction\n{settings}") as url:
        before = settings_of_sessions(url, sessions)
        with pytest.raises(StorageError, match="behind a pooler in transaction mode"):
            open_backend(url)
        assert settings_of_sessions(url, sessions) == before


def test_session_mode_works(location):
    with pooler(location, "pool_mode = session") as url, open_backend(url) as backend:
        lease = owned_run(backend)
        backend.journal.append(lease.run_id, [Noted("a")], lease=lease)

        assert facts_of(backend, lease.run_id) == [Noted("a")]
        assert row(backend, lease.run_id).held
