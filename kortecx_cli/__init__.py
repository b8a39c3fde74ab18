"""The `kx` command."""

import sys
from importlib.util import find_spec

__all__ = ["main"]


def main() -> None:
    if find_spec("click") is None:
        from kortecx.errors import MissingExtra

        sys.exit(str(MissingExtra.named("cli", "The kx command")))
    from kortecx_cli.root import kx

    kx(prog_name="kx")
