"""Which writers of a log are alive, as far as this machine can tell."""

import os
import tempfile
import weakref

from kortecx.storage.engine.leases import new_number
from kortecx.storage.sqlite import Presence


class Writers:
    """A writer on another machine looks dead. The log's own check then keeps the two apart."""

    def __init__(self) -> None:
        user = os.getuid() if hasattr(os, "getuid") else "user"
        self._presence = Presence(os.path.join(tempfile.gettempdir(), f"kortecx-logs-{user}"))
        self.own: int | None = None
        """This writer's number, once it has written."""
        _open.add(self)

    def enter(self) -> int:
        """Be seen as alive from now on."""
        if self.own is None:
            try:
                self.own = self._presence.enter()
            except OSError:  # With no folder for temporary files, nobody here can see us.
                self.own = new_number()
        return self.own

    def alive(self, writer: int | None) -> bool:
        return writer is not None and (writer == self.own or self._presence.alive(writer))

    def leave(self) -> None:
        self._presence.leave()

    def __del__(self) -> None:
        self.leave()

    def forget(self) -> None:
        self._presence.forget()
        self.own = None


_open: "weakref.WeakSet[Writers]" = weakref.WeakSet()


def _in_child() -> None:
    """A forked child is another writer than its parent."""
    for writers in _open:
        writers.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
