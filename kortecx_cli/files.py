"""Writing `--out` files."""

import os
from collections.abc import Iterable

from kortecx.errors import InvalidInput


def write_file(path: str, pieces: Iterable[bytes]) -> int:
    """Replace `path` with the pieces, or leave it as it was. Returns the bytes written."""
    import tempfile

    check_writable(path)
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
    """Refuse a path that cannot work, or must not. Call it before a long job, too."""
    from kortecx.storage.sqlite import JOURNAL_FILE

    folder, name = os.path.split(os.path.realpath(path))
    if not os.path.exists(path) and not os.path.isdir(folder):
        raise InvalidInput(f"{path} cannot be written: there is no folder {folder}.")
    if ".db" in name and os.path.exists(os.path.join(folder, JOURNAL_FILE)):
        raise InvalidInput(f"{path} is among a store's own files. Write somewhere else.")
