"""Files that compiled code opens by itself, of which Python is not told.

SQLite says which file it has open, so that file counts. Of other compiled code nothing can be
known, so a step that reaches some executes, unless that code is known to open no files.
"""

import os
import sys
import urllib.parse
from collections.abc import Mapping
from typing import Any

from kortecx.runtime._reuse import origins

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
        *("pymongo", "bson", "ddtrace"),
    )
)
_CALLS_COMPILED_CODE = frozenset(("ctypes", "cffi", "dbm", "shelve", "polars"))
"""Their own files are all Python."""
_LOADERS = frozenset(
    (
        *("langchain_community", "langchain_classic", "langchain_chroma", "langchain_huggingface"),
        *("llama_index", "haystack", "haystack_integrations", "unstructured", "docling"),
        *("pymupdf4llm", "markitdown", "sentence_transformers", "transformers", "fastembed"),
    )
)
"""These hand a path on to whichever of `_FILE_ENGINES` they import, often inside a function."""
_FILE_ENGINES = frozenset(
    (
        *("faiss", "hnswlib", "annoy", "usearch", "chromadb", "lancedb", "duckdb", "tantivy"),
        *("pymupdf", "fitz", "pypdfium2", "cv2", "onnxruntime", "llama_cpp", "safetensors"),
    )
)
_OPENSSL_READERS = frozenset(("create_default_context", "load_verify_locations", "load_cert_chain"))


def hidden_reader(packages: set[str], installed: Mapping[str, str], names: set[str]) -> str | None:
    """Why the code that a walk has reached may read a file unseen, if it may.

    The arguments are the walk's: see `Parts` and `Reach`.
    """
    suspects = [
        package
        for package, file in installed.items()
        if package not in _OPENS_NO_FILES and origins.has_compiled_code(file)
    ]
    suspects += packages & _CALLS_COMPILED_CODE
    if not _LOADERS.isdisjoint(packages):
        suspects += [engine for engine in _FILE_ENGINES if engine in sys.modules]
    if not _OPENSSL_READERS.isdisjoint(names):
        suspects.append("ssl")
    if not suspects:
        return None
    return f"it uses {min(suspects)}, which can read files unseen (name them in depends=)"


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
