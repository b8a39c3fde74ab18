"""Which store or gateway is meant when none is named."""

import contextlib
import os
from collections.abc import Iterator

from kortecx.errors import InvalidInput

DEFAULT_PORT = 50151
DEFAULT_ENDPOINT = f"http://127.0.0.1:{DEFAULT_PORT}"
DEFAULT_FOLDER = ".kortecx"
PORT_FILE = "gateway.port"


def is_url(target: str) -> bool:
    return target.lower().startswith(("http://", "https://"))


def locate(*, endpoint: str | None = None, store: str | None = None, create: bool = False) -> str:
    """A gateway's URL or a store's location, for `KxClient`.

    The first of: `endpoint` or `store`; `$KX_ENDPOINT`; `$KX_STORE`; `./.kortecx` if it exists,
    or the gateway that is serving it; the default gateway, or with `create`, `./.kortecx`.
    """
    if endpoint and store:
        raise InvalidInput("Name an endpoint or a store, not both.")
    if store:
        return store
    if endpoint := endpoint or os.environ.get("KX_ENDPOINT"):
        if not is_url(endpoint):
            raise InvalidInput(f"An endpoint starts with http:// or https://: {DEFAULT_ENDPOINT}")
        return endpoint
    if store := os.environ.get("KX_STORE"):
        return store
    if os.path.exists(DEFAULT_FOLDER):
        return find_gateway(DEFAULT_FOLDER) or DEFAULT_FOLDER
    return DEFAULT_FOLDER if create else DEFAULT_ENDPOINT


def find_gateway(folder: str | os.PathLike[str]) -> str | None:
    """The URL of the gateway that is serving the store in `folder` on this machine, if one is.

    The file holds a port and nothing else, and counts only while it is locked. So neither a dead
    gateway nor a folder that came with a download can send a token astray.
    """
    if os.name != "posix":
        return None
    import fcntl

    with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, PORT_FILE)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return f"http://127.0.0.1:{int(file.read(5))}"
    return None


@contextlib.contextmanager
def announce(folder: str, port: int) -> Iterator[None]:
    """Let `find_gateway` find this process, unless it already finds another."""
    if os.name != "posix" or find_gateway(folder):
        yield
        return
    import fcntl
    import tempfile

    path = os.path.join(folder, PORT_FILE)
    # Locked before it takes the name, so that an old port is never seen under a new lock.
    descriptor, draft = tempfile.mkstemp(prefix=PORT_FILE, dir=folder)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, str(port).encode())
        os.replace(draft, path)
        yield
    finally:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                os.unlink(path)
        os.close(descriptor)
