"""Files that compiled code opens by itself, of which Python is not told.

SQLite says which file it has open, so that file counts. Of other compiled code nothing can be
known, so a step executes if it reaches some, or a library that imports some, unless that code is
known to open no files.
"""

import os
import sys
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any

from kortecx.runtime._reuse import libraries, mentions, origins
from kortecx.runtime._reuse.bytecode import ATTACH
from kortecx.runtime._reuse.mentions import Loaded, Mentions
from kortecx.runtime._reuse.parts import Parts

_OPENS_NO_FILES = frozenset(
    (
        # These leave the opening to Python, or work only on what they are handed.
        *("numpy", "pandas", "scipy", "sklearn", "PIL", "yaml", "tomli", "orjson", "ujson"),
        *("simplejson", "msgspec", "msgpack", "ormsgpack", "jiter", "pydantic", "pydantic_core"),
        *("markupsafe", "regex", "rapidfuzz", "tiktoken", "charset_normalizer", "rpds", "wcwidth"),
        *("blake3", "xxhash", "mmh3", "zstandard", "brotli", "cryptography", "uuid_utils"),
        *("wrapt", "greenlet", "pendulum", "time_machine", "hypothesis", "coverage"),
        # These talk to the outside world, which is taken on trust.
        *("aiohttp", "multidict", "yarl", "frozenlist", "propcache", "websockets", "uvloop"),
        *("grpc", "google", "sqlalchemy", "psycopg_binary", "psycopg2", "asyncpg", "hiredis"),
        *("pymongo", "bson", "ddtrace", "httptools", "watchfiles", "psutil"),
    )
)
_HANDS_ON_NO_FILES = frozenset(
    (
        *("litellm", "langchain_core", "langchain_openai", "langchain_anthropic", "boto3"),
        *("click", "rich", "colorama", "platformdirs", "filelock", "setuptools", "pkg_resources"),
        *("bs4", "groq", "cohere", "mistralai", "ollama"),
    )
)
"""Whatever compiled code these import, they have it open none of the project's files."""
_CALLS_COMPILED_CODE = frozenset(("ctypes", "cffi", "dbm", "shelve", "polars"))
"""Their own files are all Python."""
_LOADS_COMPILED_CODE = frozenset(("CDLL", "cdll", "dlopen", "load_library"))
"""The names by which a library does so. Many import `ctypes` only to ask Windows something."""
_READ_IN_C = {
    "sqlite3": (ATTACH,),
    "ssl": ("create_default_context", "load_verify_locations", "load_cert_chain"),
    "pandas": ("read_hdf", "HDFStore", "read_parquet", "read_orc", "read_spss"),
    "PIL": ("truetype", "FreeTypeFont", "ImageCms"),
    "scipy": ("mmread", "mminfo"),
}
"""The exceptions in libraries that otherwise leave the opening to Python."""


def hidden_reader(parts: Parts) -> str | None:
    """Why the code that a finished walk has reached may read a file unseen, if it may."""
    suspects = [*parts.own_compiled, *parts.packages & _CALLS_COMPILED_CODE]
    names = parts.reach.names | parts.library_names
    for package, readers in _READ_IN_C.items():
        if package in sys.modules and not names.isdisjoint(readers):
            suspects.append(package)
    if parts.installed:
        now = mentions.loaded_now(parts.homes)
        for package in libraries_behind(parts.installed, now):
            if _is_compiled(package, now):
                suspects.append(package)
            elif not _is_well_known(package):
                suspects += _loaded_by(package, now)
    if not suspects:
        return None
    return f"it uses {min(suspects)}, which can read files unseen (name them in depends=)"


def libraries_behind(packages: Iterable[str], now: Loaded) -> set[str]:
    """These, and the installed packages that they import, in a function or not, and so on.

    One that has not been loaded has not been used.
    """
    found = set(packages)
    waiting = list(found)
    while waiting:
        package = waiting.pop()
        if not _is_well_known(package):
            imported = {name for each in _mentions_in(package, now) for name in each.imported}
            new = [name for name in imported - found if origins.is_installed(_file_of(name, now))]
            found.update(new)
            waiting += new
    return found


def _loaded_by(package: str, now: Loaded) -> Iterator[str]:
    """Compiled code that a library may load with no import statement for an installed package."""
    for found in _mentions_in(package, now):
        yield from (name for name in found.quoted & now.packages.keys() if _is_compiled(name, now))
        if found.names & _LOADS_COMPILED_CODE or found.imported & {"dbm", "shelve"}:
            yield package


def _is_well_known(package: str) -> bool:
    lists = (_OPENS_NO_FILES, _HANDS_ON_NO_FILES, libraries.KEEP_NO_SETTINGS)
    return any(package in each for each in lists)


def _is_compiled(package: str, now: Loaded) -> bool:
    return package not in _OPENS_NO_FILES and origins.has_compiled_code(_file_of(package, now))


def _mentions_in(package: str, now: Loaded) -> list[Mentions]:
    return [mentions.of_module(namespace) for namespace in now.packages.get(package, {}).values()]


def _file_of(package: str, now: Loaded) -> str:
    return origins.file_of(now.packages.get(package, {}).get(package, {})) or ""


def sqlite_file(address: Any) -> str | None:
    """The file in what `sqlite3.connect` is given. None for a database in memory."""
    path = os.fsdecode(address)
    if path.startswith("file:"):
        uri = urllib.parse.urlsplit(path)
        path = "" if "mode=memory" in uri.query else urllib.parse.unquote(uri.path)
    return None if path in ("", ":memory:") else path


def sqlite_files_of(value: Any) -> list[str] | None:
    """The files behind a SQLite connection or engine. None if its data cannot be seen."""
    cls = type(value)
    if cls.__name__ == "Engine" and origins.package_of(cls.__module__) == "sqlalchemy":
        if value.url.drivername.startswith("duckdb"):
            return None
        if not value.url.drivername.startswith("sqlite"):
            return []
        file = sqlite_file(value.url.database or "")
        return [file] if file else None
    sqlite3 = sys.modules.get("sqlite3")
    if sqlite3 is None or not issubclass(cls, sqlite3.Connection):
        return []
    try:
        cursor = sqlite3.Cursor(value)  # One of its own has no row factory of the project's.
        files = [os.fsdecode(row[2]) for row in cursor.execute("PRAGMA database_list")]
    except sqlite3.Error:  # It is closed, or belongs to another thread.
        return None
    return files if all(files) and not value.in_transaction else None
