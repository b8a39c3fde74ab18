"""Make stores of unended runs, as a release writes them: python -m tests.golden.make_unended URL

Run it with that release installed. URL is a PostgreSQL server, whose schema `golden` is replaced.
The result is never made again.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

import kortecx
from kortecx.formats import export_run
from kortecx.storage.engine.schema import MIGRATIONS
from tests.golden import unended
from tests.support.cluster import programs

KILLED = {
    "killed in a step": (unended.chat, {"turns": 5}, "reply 3"),
    "killed in a nested step": (unended.sale, {"who": "a"}, "price a's ink"),
    "killed in an effect": (unended.sale, {"who": "b"}, "charge b"),
    "killed in an idempotent effect": (unended.sale, {"who": "c"}, "notified c"),
}


def run_until_killed(location, part, workflow, args, line):
    if not (pid := os.fork()):
        os.environ["DIE_AT"] = line
        kortecx.open(location).run(workflow, args, key=part)
        os._exit(1)
    os.waitpid(pid, 0)


def fill(location, ledger):
    """What the test needs to know: the runs' ids, and the lines that were executed."""
    os.environ["LEDGER"] = str(ledger)
    for part, (workflow, args, line) in KILLED.items():
        run_until_killed(location, part, workflow, args, line)
    with kortecx.open(location, app=unended) as store:
        runs = {
            part: store.journal.key(workflow.name, part).run_id
            for part, (workflow, _, _) in KILLED.items()
        }
        runs["approved"] = store.run(unended.delivery, {"who": "d"}).id
        store.approve(store.journal.pending("approval")[0].approval_id, by="test")
        runs["awaiting approval"] = store.run(unended.delivery, {"who": "e"}, session="s").id
        runs["awaiting an answer"] = store.run(unended.survey).id
        runs["queued"] = store.start(unended.sale, {"who": "f"}, tags=["later"]).id
    return {"runs": runs, "ledger": ledger.read_text().splitlines()}


def dump(server):
    command = [programs() / "pg_dump", "--schema=golden", "--no-owner", "--inserts", server]
    lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    # Comments name the server, and a line with a backslash is for psql alone.
    return "".join(line for line in lines if line.strip() and not line.startswith(("--", "\\")))


def main(server):
    folder = Path(__file__).parent / f"unended-{len(MIGRATIONS)}"
    folder.mkdir()
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS golden CASCADE")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        expected = {
            "sqlite": fill(scratch / "store", scratch / "sqlite"),
            "postgres": fill(f"{server}?schema=golden", scratch / "postgres"),
        }
        with kortecx.open(scratch / "store") as store, open(folder / "runs.jsonl", "wb") as file:
            for run_id in expected["sqlite"]["runs"].values():
                file.writelines(export_run(store.backend, run_id))
        shutil.copy(scratch / "store" / "journal.db", folder)
    (folder / "postgres.sql").write_text(dump(server))
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
