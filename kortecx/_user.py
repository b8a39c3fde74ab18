"""The runtime's way to `kortecx.user`."""

from kortecx.user import local_user

__all__ = ["local_user"]
