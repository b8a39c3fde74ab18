"""The parts of a random workflow that use a thread pool, and do work of their own between steps."""

import contextlib
import queue
import threading
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, as_completed, wait

from kortecx import current

JOBS = 4


def own_work():
    """It takes another time in each pass."""
    time.sleep(current().deps.dice.choice((0, 0, 0.003, 0.03)))


def job(work, label):
    own_work()
    result = work(label)
    own_work()
    return result


def collect(work, label):
    """Says in which order, and in which batches, it found its jobs done."""
    ways = (_as_they_complete, _in_batches, _by_polling, _with_timeouts, None, None)
    way = ways[label % len(ways)]
    if way is None:
        return _shared_out(work, label)
    with ThreadPoolExecutor(3) as pool:
        jobs = {pool.submit(job, work, f"{label} {n}"): n for n in range(JOBS)}
        return [[(jobs[each], each.result()) for each in batch] for batch in way(set(jobs))]


def _shared_out(work, label):
    """Workers take identical calls from one queue, two at a time, and report through another."""
    todo, done = queue.Queue(), queue.Queue()
    slots = threading.Semaphore(2)

    def worker(name):
        own_work()
        while (item := todo.get()) is not None:
            with slots:
                result = work(label)
            done.put((name, item, result))

    found = []
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(worker, name) for name in "abc"]
        for item in [*range(JOBS), None, None, None]:
            todo.put(item)
        while len([each for each in found if each]) < JOBS and not _has_failed(jobs):
            found.append(None)
            with contextlib.suppress(queue.Empty):
                found[-1] = done.get(timeout=0.01)
    return found


def _has_failed(jobs):
    return any(each.done() and each.exception() for each in jobs)


def _as_they_complete(jobs):
    for done in as_completed(jobs):
        yield [done]
        own_work()


def _in_batches(jobs):
    while jobs:
        done, jobs = wait(jobs, return_when=FIRST_COMPLETED)
        yield done
        own_work()


def _with_timeouts(jobs):
    while jobs:
        done, jobs = wait(jobs, timeout=0.01)
        yield done
        own_work()


def _by_polling(jobs):
    jobs = list(wait(jobs, timeout=0).not_done)
    while jobs:
        own_work()
        done = [each for each in jobs if each.done()]
        jobs = [each for each in jobs if each not in done]
        yield done
