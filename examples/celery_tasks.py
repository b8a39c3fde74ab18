"""A Celery task that resumes when it is redelivered, rather than starting again.

pip install . "celery[redis]"
cd examples
export CELERY_BROKER_URL=redis://127.0.0.1:6379 CELERY_RESULT_BACKEND=redis://127.0.0.1:6379
celery -A celery_tasks worker &
celery -A celery_tasks call celery_tasks.index --args '[["../README.md", "../CHANGELOG.md"]]'
kx runs list

Runs go to $KX_STORE, or to ./.kortecx. Workers on several hosts need a postgresql:// store.
"""

import re
from collections import Counter
from pathlib import Path

from celery import Celery

import kortecx
from kortecx.errors import StorageError

app = Celery("celery_tasks")
store = kortecx.open()  # safe to open before Celery forks its pool


@kortecx.step(nd_class="read")
def keywords(path: str) -> list[str]:
    words = re.findall(r"\w{4,}", Path(path).read_text(encoding="utf-8-sig").lower())
    return [word for word, _ in Counter(words).most_common(5)]


@kortecx.workflow
def build_index(paths: list[str]) -> dict[str, list[str]]:
    return {path: keywords(path) for path in paths}


@app.task(
    bind=True,
    acks_late=True,
    reject_on_worker_lost=True,
    autoretry_for=(StorageError,),
    retry_backoff=True,
    max_retries=None,
)
def index(task, paths: list[str]) -> dict[str, list[str]]:
    # A task keeps its id across redeliveries and retries, so each of them finds the same run.
    # If an earlier delivery is still executing it, this waits for that one.
    return store.run(build_index, {"paths": paths}, key=task.request.id).result()
