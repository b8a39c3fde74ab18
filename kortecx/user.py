"""Who is acting, when no token or name says."""

import os

from kortecx.facts import clean_name


def local_user() -> str:
    """The name of the account that this process runs under."""
    import getpass

    try:
        return clean_name(getpass.getuser())
    except (KeyError, OSError):  # A container may run under an id that has no name.
        return f"uid-{os.getuid()}"
