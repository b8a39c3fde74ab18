"""The runtime's way to `kortecx.storage.reading`."""

from kortecx.storage.reading import load, read_bytes, read_run

__all__ = ["load", "read_bytes", "read_run"]
