"""Which store or gateway a command talks to, and where its code comes from."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from kortecx.client import KxClient
from kortecx.client.locating import DEFAULT_FOLDER, is_url, locate
from kortecx.errors import InvalidInput

if TYPE_CHECKING:
    from kortecx.store import Store

DEMO_APP = "kortecx_cli.demo"


class Target(NamedTuple):
    """The options that commands share. Whatever is opened here is closed when the command ends."""

    endpoint: str | None = None
    store: str | None = None
    token: str | None = None
    json: bool = False
    apps: tuple[str, ...] = ()
    trace_dir: str | None = None
    trace_prefix: str = ""

    @property
    def names_gateway(self) -> bool:
        return bool(self.endpoint or (not self.store and os.environ.get("KX_ENDPOINT")))

    @property
    def location(self) -> str:
        """Of the store that is opened when no gateway is used."""
        return self.store or os.environ.get("KX_STORE") or DEFAULT_FOLDER

    def where(self, *, create: bool = False) -> str:
        return locate(endpoint=self.endpoint, store=self.store, create=create)

    def client(self, *, create: bool = False) -> KxClient:
        client = KxClient(self.where(create=create), token=self.token)
        return click.get_current_context().with_resource(client)

    def client_with_code(
        self,
        *,
        create: bool = False,
        apps: list[str] | None = None,
        rehearse: Callable[[KxClient], object] | None = None,
    ) -> KxClient:
        """A client that can execute workflows: by default the demo's and the user's."""
        apps = apps or self.code()
        if self.runs_on_gateway(apps, create=create):
            return self.client(create=create)
        return KxClient(self.open_with_code(apps, create=create, rehearse=rehearse))

    def runs_on_gateway(self, apps: list[str], *, create: bool) -> bool:
        if self.names_gateway and (self.apps or self.trace_dir):
            raise click.UsageError(
                "A gateway runs its own code, so --app and --trace-dir cannot go with an "
                "endpoint. Pass them to `kx serve`, or use --store."
            )
        # The gateway that serves this folder may have other code than the user's, or older.
        only_here = not self.names_gateway and (apps != [DEMO_APP] or self.trace_dir)
        return is_url(self.where(create=create)) and not only_here

    def store_at_hand(self) -> Store | None:
        """The store itself, unless only a gateway can reach it. Files then skip the network."""
        if self.names_gateway:
            return None
        if is_url(self.where()) and not os.path.exists(DEFAULT_FOLDER):
            return None
        return self.open_store(create=False)

    def open_store(self, *, create: bool, **options: Any) -> Store:
        from kortecx.store import open as open_store

        store = open_store(self.location, create=create, **options)
        return click.get_current_context().with_resource(store)

    def open_with_code(
        self, apps: list[str], *, create: bool, rehearse: Callable[[KxClient], object] | None = None
    ) -> Store:
        """Before a store is made, the code is loaded and `rehearse` is tried on one in memory.

        So a mistyped command leaves no empty store, which later commands would take as theirs.
        Removing the store afterwards would not be safe: another process may have opened it.
        """
        from kortecx.store import open as open_store
        from kortecx_cli.log import show_warnings

        show_warnings()
        if create and not os.path.exists(self.location):
            with open_store(":memory:", app=apps, prices=project_prices()) as scratch:
                client = KxClient(scratch)
                client.workflows.list()
                if rehearse:
                    rehearse(client)
        return self.open_store(
            create=create,
            app=apps,
            prices=project_prices(),
            trace_dir=self.trace_dir,
            trace_prefix=self.trace_prefix,
        )

    def code(self) -> list[str]:
        return [DEMO_APP, *named_apps(self.apps)]

    def command(self, words: str, *, code: bool = False) -> str:
        """A `kx` command line to suggest, aimed where this one was."""
        import shlex

        flags: list[str] = []
        for flag, value in (("--endpoint", self.endpoint), ("--store", self.store)):
            if value:  # a URL may hold a password
                secret = "://" in value and any(sign in value for sign in "@?")
                flags += flag, "URL" if secret else value
        for app in self.apps if code else ():
            flags += "--app", app
        return f"kx {words} {shlex.join(flags)}".rstrip()


def named_apps(given: tuple[str, ...]) -> list[str]:
    """The user's code: `--app`, else `$KX_APP`, else `app` under `[tool.kortecx]`."""
    if given:
        return list(given)
    if named := os.environ.get("KX_APP"):
        return named.split(os.pathsep)
    setting = project_settings().get("app", [])
    apps = [setting] if isinstance(setting, str) else setting
    if not isinstance(apps, list) or not all(isinstance(app, str) for app in apps):
        raise InvalidInput(
            "In pyproject.toml, `app` under [tool.kortecx] must be a file or module name, "
            "or a list of them."
        )
    return apps


def project_prices() -> dict[str, Any] | None:
    """The prices in ./pyproject.toml."""
    prices = project_settings().get("prices")
    if not isinstance(prices, dict | None):
        raise InvalidInput("In pyproject.toml, [tool.kortecx.prices] must be a table of models.")
    return prices


def project_settings() -> dict[str, Any]:
    """The `[tool.kortecx]` table of ./pyproject.toml."""
    if not os.path.isfile("pyproject.toml"):
        return {}
    import tomllib

    try:
        with open("pyproject.toml", encoding="utf-8-sig") as file:
            return dict(tomllib.loads(file.read()).get("tool", {}).get("kortecx", {}))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InvalidInput(f"pyproject.toml cannot be read: {error}.") from error
