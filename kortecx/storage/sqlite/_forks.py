"""What the open database files do when the process forks or exits."""

import atexit
import os
import threading
import weakref
from typing import Protocol

from kortecx.storage.sqlite._guard import forget_guards


class OpenFile(Protocol):
    def connection_locks(self) -> "list[threading.RLock]": ...

    def before_fork(self) -> None:
        """Close every connection. They reopen on use.

        A child inherits SQLite's notes of which file locks it holds, but not the locks. Even a
        new connection of its own would then write unprotected.
        """

    def in_forked_child(self) -> None:
        """Stop standing for the parent."""

    def close(self) -> None: ...


_open_files: "weakref.WeakSet[OpenFile]" = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_for_fork: "list[threading.RLock]" = []


def register(file: OpenFile) -> None:
    with _registry_lock:
        _open_files.add(file)


def _before_fork() -> None:
    while not _hold_every_connection():
        _after_fork()
    for file in list(_open_files):
        file.before_fork()


def _hold_every_connection() -> bool:
    _registry_lock.acquire()
    for lock in [lock for file in _open_files for lock in file.connection_locks()]:
        if not lock.acquire(timeout=0.2):
            return False  # Its holder may be waiting for one of ours.
        _held_for_fork.append(lock)
    return True


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _registry_lock.release()


def _in_child() -> None:
    forget_guards()
    for file in _open_files:
        file.in_forked_child()
    _after_fork()


@atexit.register
def _close_all() -> None:
    with _registry_lock:
        still_open = list(_open_files)
    for file in still_open:
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
