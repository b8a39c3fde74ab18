"""Where runs are kept: a folder, memory, PostgreSQL or a host's log, all behind `protocols`."""

from kortecx.storage._open import backend_of as backend_of
from kortecx.storage._open import named_in_app as named_in_app
from kortecx.storage._open import open_backend

__all__ = ["open_backend"]
