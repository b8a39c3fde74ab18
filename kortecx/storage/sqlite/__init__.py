"""Stores on SQLite: a folder of files, or memory."""

from kortecx.storage.sqlite._backends import FolderBackend, MemoryBackend

__all__ = ["FolderBackend", "MemoryBackend"]
