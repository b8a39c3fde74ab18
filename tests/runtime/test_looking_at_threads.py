"""Looking at another thread's frames must be safe whatever else the process is doing."""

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


def test_a_collection_of_garbage_meanwhile_does_not_deadlock_the_process():
    command = [sys.executable, "-c", LOOK_WHILE_GARBAGE_IS_COLLECTED]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout == "True\n"
