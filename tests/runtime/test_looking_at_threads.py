"""Looking at frames and source files must be safe whatever else the process is doing."""

import subprocess
import sys

LOOK_WHILE_GARBAGE_IS_COLLECTED = """
import gc, threading, time
from kortecx.runtime._drive import activity

class Garbage:
    def __init__(self):
        self.itself = self

    def __del__(self):
        time.sleep(0.0001)

def fresh_frame():
    time.sleep(0.0001)

def look():
    for _ in range(500):
        Garbage()
        activity.blocked_at(threading.main_thread())
        fresh_frame()

gc.set_threshold(1)
threads = [threading.Thread(target=look) for _ in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(gc.isenabled())
"""

CALL_WHILE_THREADS_SWITCH = """
import gc, threading, time
from concurrent.futures import ThreadPoolExecutor
import kortecx

class Shop:
    name = "corner"

    def quote(self, nth):
        return nth

quote = kortecx.step(Shop().quote)
together = threading.Barrier(4)

def switch_threads(phase, info):
    time.sleep(0.0001)

def job(nth):
    together.wait()
    return quote(nth)

@kortecx.workflow
def flow():
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda nth: job(nth) if nth % 2 else (lambda: job(nth))(), range(4)))

with kortecx.open(":memory:") as store:
    gc.callbacks.append(switch_threads)
    print(store.run(flow).result())
"""


def test_threads_that_make_their_first_calls_at_once_all_get_their_results(tmp_path):
    """Before Python 3.11.8, `ast.parse` fails if a collection lets another thread into it."""
    script = tmp_path / "app.py"
    script.write_text(CALL_WHILE_THREADS_SWITCH + "unused = [1, 2, 3]\n" * 1000)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.stdout == "[0, 1, 2, 3]\n", done.stderr


def test_a_collection_of_garbage_meanwhile_does_not_deadlock_the_process():
    command = [sys.executable, "-c", LOOK_WHILE_GARBAGE_IS_COLLECTED]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout == "True\n"
