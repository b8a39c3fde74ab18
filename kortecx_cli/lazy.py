"""A group of commands that costs nothing until one of them is used."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import click


class LazyGroup(click.Group):
    """`lazy` gives each command's `module:attribute` under commands/."""

    def __init__(self, *args: Any, lazy: Mapping[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lazy = lazy

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*(name for name in self.commands if name not in self._lazy), *self._lazy]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            # Click draws its "did you mean" from the loaded commands, so a typo loads them all.
            for name in [cmd_name] if cmd_name in self._lazy else self._lazy:
                module, attribute = self._lazy[name].split(":")
                found = getattr(import_module(f"kortecx_cli.commands.{module}"), attribute)
                self.add_command(found, name)
        return self.commands.get(cmd_name)
