"""The `kx` command."""

import os
import sys
from importlib.util import find_spec

__all__ = ["main"]


def main() -> None:
    if find_spec("click") is None:
        from kortecx.errors import MissingExtra

        sys.exit(str(MissingExtra.named("cli", "The kx command")))
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # started with it closed, as some daemons do
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        from kortecx_cli.root import kx
    except KeyboardInterrupt:
        sys.exit(130)
    kx(prog_name="kx")
