"""A postgresql:// URL, taken apart so that its password goes to the driver and nowhere else."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from kortecx.errors import InvalidInput

_DEFAULTS = {
    "application_name": "kortecx",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_SCHEMA = re.compile(r"(?<=[?&])schema=([^&@]*)(?:&|$)")


class Address:
    def __init__(self, url: str) -> None:
        named = _SCHEMA.search(url)
        self.schema = named[1] if named else "kortecx"
        if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", self.schema):
            raise InvalidInput(
                "The schema in a postgresql:// URL must be up to 63 lowercase letters, digits and "
                "underscores, and start with neither a digit nor pg_."
            )
        given = _parse(_SCHEMA.sub("", url).removesuffix("&") if named else url)
        self.options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        user = f"{given['user']}@" if "user" in given else ""
        port = f":{given['port']}" if "port" in given else ""
        self.location = (
            f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"
            f"?schema={self.schema}"
        )


def _parse(url: str) -> dict[str, str]:
    try:
        given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        given = None  # libpq's message quotes the URL, so it is neither shown nor chained
    # A password with a bare @ or / spills into the fields that messages show.
    if (
        given is None
        or "@" in given.get("host", "") + given.get("dbname", "")
        or not re.fullmatch(r"[\d,]*", given.get("port", ""))
    ):
        raise InvalidInput(
            "The postgresql:// URL cannot be read; write it as "
            "postgresql://USER:PASSWORD@HOST:PORT/DATABASE?schema=NAME, "
            "and percent-encode any @, / or % in the password."
        )
    return given
