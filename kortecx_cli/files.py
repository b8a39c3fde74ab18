"""Writing `--out` files."""

import os
from collections.abc import Iterable

from kortecx.errors import InvalidInput


def write_file(path: str, pieces: Iterable[bytes]) -> int:
    """Replace `path` with the pieces, or leave it as it was. Returns the bytes written."""
    import tempfile

    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe stays one
            with open(path, "wb") as device:
                return sum(map(device.write, pieces))
        real = os.path.realpath(path)
        descriptor, draft = tempfile.mkstemp(prefix=".kx-", dir=os.path.dirname(real))
        try:
            with open(descriptor, "wb") as file:
                written = sum(map(file.write, pieces))
                file.flush()
                os.fsync(descriptor)
            if os.path.exists(real):
                os.chmod(draft, os.stat(real).st_mode & 0o777)
            os.replace(draft, real)
        except BaseException:
            os.unlink(draft)
            raise
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from error
    return written


def check_writable(path: str) -> None:
    """Refuse a path that cannot work before a long job, not after it."""
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.exists(path) and not os.path.isdir(folder):
        raise InvalidInput(f"{path} cannot be written: there is no folder {folder}.")
