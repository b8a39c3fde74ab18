"""Which processes are alive. Each locks a file of its own, and the system unlocks it at death."""

import os
from contextlib import suppress

from kortecx.storage.engine.leases import new_number
from kortecx.storage.sqlite._locks import locked, try_lock, unlock


class Presence:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._descriptor: int | None = None
        self.owner: int | None = None

    def enter(self) -> int:
        """Be seen as alive from now on, and clear away the files of the dead."""
        if self.owner is None:
            with suppress(FileExistsError):
                os.mkdir(self._folder, 0o700)
            with locked(self._folder):
                for name in os.listdir(self._folder):
                    if name.isdecimal():
                        self.alive(int(name))
                owner = new_number()
                self._descriptor = os.open(self._path(owner), os.O_CREAT | os.O_RDWR, 0o600)
                try_lock(self._descriptor)  # It is free: nobody else knows the number yet.
                self.owner = owner
        return self.owner

    def alive(self, owner: int | None) -> bool:
        """Whether `owner` still has the store open. The file of one that has not is deleted."""
        if owner is None or owner == self.owner:
            return owner is not None
        try:
            with open(self._path(owner), "rb", buffering=0) as file:
                if not try_lock(file.fileno()):
                    return True
                unlock(file.fileno())
        except FileNotFoundError:
            return False
        except OSError:
            return True  # There is no telling, so the lease's expiry decides.
        # Whoever looks holds the lock for a moment, and so makes the dead seem alive to others.
        with suppress(OSError):
            os.unlink(self._path(owner))
        return False

    def leave(self) -> None:
        owner = self.owner
        self.forget()  # first, since Windows deletes no file that is open
        if owner is not None:
            with suppress(OSError):
                os.unlink(self._path(owner))

    def forget(self) -> None:
        """In a forked child: stop keeping the parent's lock alive."""
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
        self.owner = None

    def _path(self, owner: int) -> str:
        return os.path.join(self._folder, str(owner))
