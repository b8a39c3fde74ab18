"""Runs the table's programs: `python running.py JOBS.json`.

Each job gets a process of its own, forked from this one so that libraries are imported only once.
"""

import contextlib
import gc
import importlib
import json
import os
import sys
import traceback
from pathlib import Path

import kortecx

SLOW_IMPORTS = (
    *("kortecx.runtime", "kortecx.store", "kortecx.storage.sqlite", "kortecx.values"),
    *("openai.resources.chat", "anthropic.resources.messages", "pydantic_ai.models.openai"),
    *("langchain_core.prompts.chat", "langchain_core.language_models.fake_chat_models"),
    *("langchain_core.tools.structured", "langgraph.graph", "pydantic_settings", "pydantic.main"),
    *("httpx2", "requests", "redis", "psycopg_pool", "asyncio", "jinja2", "numpy"),
)


def outcome(job):
    sys.path.insert(0, os.getcwd())
    with kortecx.open("store" if job["kind"] != "fresh" else ":memory:", app="app.py") as store:
        if job["kind"] == "rerun":
            run = store.rerun(job["source"], job["args"])
        else:
            run = store.run("flow", job["args"])
        steps = run.state.steps.values()
        parents = {step.parent for step in steps}
        executed = [s for s in steps if s.reused_from is None and s.id not in parents]
        return {
            "id": run.id,
            "result": repr(run.result()),
            "why": [(s.name, s.proposed.why) for s in executed if run.id != job["source"]],
        }


def in_a_new_process(job):
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.chdir(job["folder"])
        os.environ.update(job["env"])
        report = outcome(job)
    except BaseException:
        report = {"error": traceback.format_exc()}
    Path(job["report"]).write_text(json.dumps(report))
    os._exit(0)


if __name__ == "__main__":
    del sys.path[0]
    jobs = json.loads(Path(sys.argv[1]).read_text())
    programs = "".join(Path(job["folder"], "app.py").read_text() for job in jobs)
    for name in SLOW_IMPORTS:
        if name.partition(".")[0] in programs:
            with contextlib.suppress(ImportError):  # The rows that need it will say so.
                importlib.import_module(name)
    gc.freeze()  # Or each child's collector would copy all of this process's memory.
    for job in jobs:
        in_a_new_process(job)
