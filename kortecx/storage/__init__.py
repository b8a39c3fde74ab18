"""Where runs are kept: a folder, memory or PostgreSQL, all behind `kortecx.storage.protocols`."""

from kortecx.storage._open import open_backend

__all__ = ["open_backend"]
