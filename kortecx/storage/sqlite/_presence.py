"""Which processes are alive. Each locks a file of its own, and the system unlocks it at death."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kortecx.storage.engine.leases import new_number


@contextmanager
def locked(folder: str) -> Iterator[int]:
    """Keep other processes out of this block. Yields the folder's descriptor."""
    import fcntl  # not at the top: other kinds of store work on systems without it

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork may have copied the descriptor
    finally:
        os.close(descriptor)


class Presence:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._descriptor: int | None = None
        self.owner: int | None = None

    def enter(self) -> int:
        """Be seen as alive from now on, and clear away the files of the dead."""
        import fcntl

        if self.owner is None:
            with suppress(FileExistsError):
                os.mkdir(self._folder, 0o700)
            with locked(self._folder):
                for name in os.listdir(self._folder):
                    if name.isdecimal() and not self.alive(int(name)):
                        with suppress(FileNotFoundError):
                            os.unlink(self._path(int(name)))
                owner = new_number()
                self._descriptor = os.open(self._path(owner), os.O_CREAT | os.O_RDWR, 0o600)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                self.owner = owner
        return self.owner

    def alive(self, owner: int | None) -> bool:
        import fcntl

        if owner is None or owner == self.owner:
            return owner is not None
        try:
            with open(self._path(owner), "rb", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except OSError:
            return True  # locked, or there is no telling: then the lease's expiry decides
        return False

    def leave(self) -> None:
        if self.owner is not None:
            with suppress(OSError):
                os.unlink(self._path(self.owner))
        self.forget()

    def forget(self) -> None:
        """In a forked child: stop keeping the parent's lock alive."""
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = self.owner = None

    def _path(self, owner: int) -> str:
        return os.path.join(self._folder, str(owner))
