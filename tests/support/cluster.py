"""A throwaway PostgreSQL cluster on loopback, with a generated password."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit


def programs():
    """The folder of the server's programs, or None if it is not installed."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in debian), key=lambda p: float(p.parent.name), default=None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, url):
        self.url = url
        self.folder = Path(tempfile.gettempdir(), f"kortecx-postgres-{urlsplit(url).port}")

    @classmethod
    def create(cls):
        """A new cluster, running."""
        port, password = free_port(), secrets.token_hex(8)
        cluster = cls(f"postgresql://kortecx:{password}@127.0.0.1:{port}/postgres")
        cluster.folder.mkdir(0o700)
        password_file = cluster.folder / "password"
        password_file.write_text(password)
        if os.geteuid() == 0:
            for path in (cluster.folder, password_file):
                shutil.chown(path, "postgres")
        cluster._run(
            *("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", "--auth=md5"),
            *("--username=kortecx", f"--pwfile={password_file}"),
        )
        with (cluster.folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {port}\n"
                "unix_socket_directories = ''\nmax_connections = 300\n"
            )
        cluster.start()
        return cluster

    def standby(self, port=None):
        """A running copy that follows this cluster."""
        port = port or free_port()
        standby = Cluster(self.url.replace(f":{urlsplit(self.url).port}/", f":{port}/"))
        standby.folder.mkdir(0o700)
        if os.geteuid() == 0:
            shutil.chown(standby.folder, "postgres")
        standby._run(
            *("pg_basebackup", f"--dbname={self.url}", "--write-recovery-conf"),
            *("--no-sync", "--checkpoint=fast", "--no-manifest"),
        )
        with (standby.folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"port = {port}\n")
        standby.start()
        return standby

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--timeout=120", f"--log={self.folder / 'log'}")

    def stop(self, mode="fast"):
        """With the mode "immediate" the server crashes, and loses what it had not written."""
        self._run("pg_ctl", "stop", "--wait", "--timeout=120", f"--mode={mode}")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def remove(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        done = subprocess.run(
            [programs() / program, f"--pgdata={self.folder / 'data'}", *arguments],
            user="postgres" if os.geteuid() == 0 else None,  # the server refuses to run as root
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")
