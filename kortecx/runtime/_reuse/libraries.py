"""What kortecx knows about well-known libraries, each fact said once.

A library's object that is not named here is walked whole. So a library that is missing
here can make a step execute needlessly, while a rule must leave out nothing that decides a result.
"""

import functools
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal

from attrs import frozen

from kortecx.runtime._reuse.snapshot import Snapshot

PROVIDER_KEYS = frozenset(
    (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_API_KEY", "CEREBRAS_API_KEY"),
        *("CO_API_KEY", "COHERE_API_KEY", "DEEPSEEK_API_KEY", "FIREWORKS_API_KEY"),
        *("GEMINI_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY", "OPENAI_API_KEY"),
        *("OPENROUTER_API_KEY", "PERPLEXITY_API_KEY", "TOGETHER_API_KEY", "XAI_API_KEY"),
    )
)
"""A model answers the same under any key, so these never count, as variables or as attributes.

Every other credential may choose whose data is read, and counts.
"""

_TELEMETRY = (
    *("logging", "loguru", "structlog", "opentelemetry", "logfire", "logfire_api", "langsmith"),
    *("prometheus_client", "sentry_sdk", "statsd", "ddtrace", "tqdm", "rich.console"),
)

SET_UP_IN_SIGHT = frozenset(
    (*_TELEMETRY, "kortecx", "builtins", "os", "sys", "pathlib", "time", "asyncio", "warnings")
)
"""Libraries whose use at import either decides no result, or is observed where it lands."""

PATCHED_IN_VAIN = frozenset(
    (*_TELEMETRY, "kortecx", "sys", "warnings", "unittest", "pytest", "_pytest", "hypothesis")
)
"""Libraries for reports and tests, in which neither a hook nor a setting decides a result."""

KEEP_NO_SETTINGS = frozenset(
    (
        *_TELEMETRY,
        *("openai", "anthropic", "httpx", "httpx2", "httpcore", "httpcore2", "requests", "urllib3"),
        *("pydantic", "pydantic_core", "pydantic_settings", "attr", "attrs", "cattrs", "msgspec"),
        *("typing_extensions", "anyio", "trio", "sniffio", "tenacity", "jinja2", "numpy", "redis"),
        *("psycopg", "psycopg_pool", "sqlalchemy", "botocore", "aiohttp", "pytest", "_pytest"),
        *("pydantic_ai", "pydantic_graph", "langgraph", "agents"),
    )
)
"""Libraries whose modules hold mostly caches, and the bookkeeping of the call that is under way.

So as in Python's own, only the settings that the project names count, and no convention holds.
"""

CONVERSATION_STORES = ("agents.memory.", "agents.extensions.memory.", "langgraph.checkpoint.")
"""A re-run starts from the conversation that its source read, which that run has since added to."""

LANGCHAIN_CONFIG = "var_child_runnable_config"
"""The context variable through which a runnable hands its config to those that it calls."""

BYSTANDERS = (
    *_TELEMETRY,
    *("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "zipimport"),
    *("traceback", "warnings", "_py_warnings", "_colorize", "sysconfig", "tempfile"),
    *("platform", "distro", "uuid", "ctypes.util", "ssl", "certifi", "truststore"),
    *("coverage", "pdb", "bdb", "debugpy", "pydevd", "_pytest", "pydantic.plugin"),
    *("kortecx.storage", "kortecx.store", "kortecx.runtime._reuse", "kortecx.runtime._write"),
    "kortecx.runtime._defaults",  # It looks through the environment only to spot a credential.
)
"""Modules whose files, variables and child processes are about the machine, not about a result."""


@frozen
class Rule:
    """How the objects of a class are hashed."""

    kind: Literal["walk", "machinery", "opaque"] = "walk"
    """Machinery decides no result, and only its class counts. What is opaque makes a step open."""
    only: tuple[str, ...] | None = None
    """The attributes that are its settings, where the rest is connection state."""
    without: tuple[str, ...] = ()
    """The attributes that are connection state or a provider's key, where the rest is settings."""

    files: Callable[[Any], Iterable[str]] | None = None
    """The files that an instance has read into a cache, which it may use without reading again."""

    def keeps(self, attribute: str) -> bool:
        """Whether this attribute counts."""
        return attribute not in self.without and (self.only is None or attribute in self.only)


def _loaded_templates(environment: Any) -> Iterable[str]:
    return [each.filename for each in (environment.cache or {}).values() if each.filename]


WALK = Rule()
_MACHINERY = Rule("machinery")
_OPAQUE = Rule("opaque")
_PROVIDER_CLIENT = Rule(
    without=(
        *("api_key", "_api_key", "auth_token", "_credential_headers", "_token_cache"),
        *("_platform", "_lazy_tracer", "_otel", "_middleware_chain", "_idempotency_header"),
        *("max_retries", "timeout", "_timeout", "_timeout_overridden"),
    )
)
_RUN_CONTEXT = ("deps", "prompt", "metadata", "model_settings", "tool_name", "retry", "user_id")

_RULES: dict[str, Rule] = {
    # By class, as `package:Class`. The nearest base class that has a rule decides.
    **{
        f"{package}:{name}": rule
        for package in ("httpx", "httpx2")
        for name, rule in {
            "BaseClient": Rule(without=("_state", "_timeout")),
            "HTTPTransport": _MACHINERY,
            "AsyncHTTPTransport": _MACHINERY,
        }.items()
    },
    **{
        f"{package}:BaseClient": _PROVIDER_CLIENT
        for package in ("openai", "anthropic", "groq", "cerebras", "together")
    },
    "google:BaseApiClient": Rule(only=("vertexai", "project", "location")),
    "http:CookieJar": Rule(only=("_cookies",)),
    "requests:HTTPAdapter": Rule(without=("poolmanager", "proxy_manager")),
    "urllib3:PoolManager": Rule(only=("headers",)),
    "aiohttp:ClientSession": Rule(only=("_base_url", "_default_headers", "_default_auth")),
    "botocore:BaseClient": Rule(only=("_endpoint", "_request_signer")),
    "botocore:Endpoint": Rule(only=("host",)),
    "botocore:RequestSigner": Rule(only=("_region_name", "_credentials")),
    "redis:Redis": Rule(only=("connection_pool",)),
    "psycopg_pool:BasePool": Rule(only=("conninfo", "kwargs", "_configure")),
    "asyncpg:Pool": Rule(only=("_connect_args", "_connect_kwargs", "_init", "_setup")),
    "sqlalchemy:Engine": Rule(only=("url",)),
    "sqlalchemy:AsyncEngine": Rule(only=("sync_engine",)),
    "sqlalchemy:Connection": Rule(only=("engine",)),
    "sqlalchemy:Session": Rule(only=("bind", "info")),
    "sqlalchemy:AsyncSession": Rule(only=("bind",)),
    "sqlalchemy:Mapper": _OPAQUE,
    **dict.fromkeys(("sqlalchemy:registry", "sqlalchemy:MetaData", "sqlalchemy:Table"), _OPAQUE),
    **dict.fromkeys(("sqlalchemy:QueryableAttribute", "sqlalchemy:ClassManager"), _OPAQUE),
    "jinja2:Environment": Rule(without=("cache",), files=_loaded_templates),
    "jinja2:Template": Rule(without=("_module", "_uptodate")),
    "tenacity:BaseRetrying": Rule(without=("_local",)),
    "unittest:NonCallableMock": Rule(
        only=("_mock_return_value", "_mock_side_effect", "_mock_wraps", "_mock_children")
    ),
    # What pydantic compiles has addresses in it, and follows from types that count anyway.
    "pydantic:TypeAdapter": Rule(only=("_type", "_config")),
    "pydantic:Decorator": Rule(without=("cls_ref",)),
    "pydantic:PluggableSchemaValidator": _MACHINERY,
    "pydantic_core:SchemaValidator": _MACHINERY,
    "pydantic_core:SchemaSerializer": _MACHINERY,
    "pydantic_ai:Agent": Rule(without=("_name", "_entered_count")),  # It names itself on first use.
    "pydantic_ai:RunContext": Rule(only=_RUN_CONTEXT),
    "agents:RunContextWrapper": Rule(only=("context",)),
    "kortecx:Store": _MACHINERY,
    "kortecx:Context": _MACHINERY,
    "kortecx:RunRecorder": _MACHINERY,
    "kortecx:KxClient": _MACHINERY,
    "os:_Environ": _MACHINERY,  # no path leads into it: each variable is observed as it is read
    "random:SystemRandom": _MACHINERY,
    "_thread:_local": WALK,
    "asyncio:Queue": Rule(only=("_queue",)),
    "queue:Queue": Rule(only=("queue",)),
    "_asyncio:Future": _OPAQUE,
    "concurrent:Future": _OPAQUE,
    "weakref:WeakKeyDictionary": _MACHINERY,
    "weakref:WeakValueDictionary": _MACHINERY,
    "_weakrefset:WeakSet": _MACHINERY,
    "contextlib:_BaseExitStack": _MACHINERY,
    # By module.
    **dict.fromkeys(_TELEMETRY, _MACHINERY),
    **dict.fromkeys(("_thread", "threading", "concurrent", "asyncio", "uvloop"), _MACHINERY),
    **dict.fromkeys(("anyio._backends", "anyio._core._synchronization", "trio"), _MACHINERY),
    **dict.fromkeys(("socket", "ssl", "truststore", "httpcore", "httpcore2"), _MACHINERY),
    **dict.fromkeys(("kortecx.storage", "_abc", "_pytest.capture"), _MACHINERY),
}
_DATABASE_ADDRESS = ("host", "port", "path", "db", "username", "password", "decode_responses")


@functools.lru_cache(2048)
def rule_for(cls: type) -> Rule:
    """The rule of the nearest class, among `cls` and its bases, that has one."""
    for base in cls.__mro__:
        module = str(base.__module__)
        if rule := _RULES.get(f"{module.partition('.')[0]}:{base.__name__}"):
            return rule
    module = str(cls.__module__)
    while module and module not in _RULES:
        module = module.rpartition(".")[0]
    return _RULES.get(module, WALK)


LINE_READERS = frozenset(("getline", "getlines", "getsource", "getsourcelines"))
"""The functions of `linecache` and `inspect` that open a file only the first time."""


def files_in_linecache() -> Iterable[str]:
    """The files that those have read."""
    return list(getattr(sys.modules.get("linecache"), "cache", ()))


def decides_no_result(package: str, setting: str) -> bool:
    """Whether it reports errors, or is the timeout, key or the like of a provider's own client."""
    if package in ("sys", "threading") and setting in ("excepthook", "unraisablehook"):
        return True
    is_provider = _RULES.get(f"{package}:BaseClient") is _PROVIDER_CLIENT
    return is_provider and not _PROVIDER_CLIENT.keeps(setting)


def names_provider_key(label: str) -> bool:
    """Whether a label such as `settings.openai_api_key` ends in the name of a provider's key."""
    return label.rstrip("']").rpartition(".")[2].rpartition("'")[2].upper() in PROVIDER_KEYS


def stand_in(value: Any) -> object:
    """What counts of an object whose attributes do not say, such as a connection. Else None."""
    cls = type(value)
    match str(cls.__module__).partition(".")[0], cls.__name__:
        case "psycopg", "Connection" | "AsyncConnection":
            return value.info.dsn
        case "numpy", "ufunc":  # One that is not numpy's own has a project's function hidden in it.
            name = value.__name__
            return name if vars(sys.modules["numpy"]).get(name) is value else None
        case "psycopg2", "connection":
            return value.dsn
        case "redis", "ConnectionPool" | "BlockingConnectionPool":
            return [value.connection_kwargs.get(name) for name in _DATABASE_ADDRESS]
        case "sqlite3", "Connection":
            files = [tuple(row)[2] for row in value.execute("PRAGMA database_list")]
            # A database in memory is part of the process, and no address stands for it.
            return [files, value.row_factory] if files[0] else None
    return None


def global_settings(package: str, snapshot: Snapshot) -> Iterable[tuple[str, object]]:
    """What a program can set on a library as a whole, such as `openai.base_url`, with its name."""
    namespace = getattr(sys.modules.get(package), "__dict__", {})
    if package == "decimal":
        yield "the decimal context", snapshot.measure(_decimal_context, namespace["getcontext"])
    elif package in ("time", "datetime"):  # The C library reads TZ unseen.
        yield "the time zone", snapshot.look(getattr, time, "tzname")
    elif package == "numpy":
        yield "how NumPy prints", snapshot.measure(namespace["get_printoptions"])
        yield "how NumPy treats errors", snapshot.measure(namespace["geterr"])
    elif package in ("sqlite3", "_sqlite3"):
        kept = vars(sys.modules["_sqlite3"])
        yield "the adapters of sqlite3", (kept["adapters"], kept["converters"])
    elif package in ("csv", "_csv"):
        yield "the settings of csv", snapshot.measure(_csv_settings, sys.modules["_csv"])
    elif package == "locale":
        yield "the locale", snapshot.measure(namespace["setlocale"], namespace["LC_ALL"])
    elif package not in sys.stdlib_module_names and package not in (*_TELEMETRY, "kortecx"):
        for name, value in list(namespace.items()):
            is_setting = name.islower() and name[0] != "_" and _PROVIDER_CLIENT.keeps(name)
            is_plain = type(value) in (str, int, float, bool, type(None))
            if is_setting and is_plain and snapshot.get(namespace, name) is not None:
                yield f"{package}.{name}", value


def configurable_of(variable: Any) -> dict[str, object]:
    """What the program has put in LangChain's config. The rest is callbacks and ids of the run."""
    configurable = (variable.get(None) or {}).get("configurable", {})
    return {
        name: value
        for name, value in configurable.items()
        if not str(name).startswith(("__", "checkpoint_"))
    }


def _decimal_context(getcontext: Any) -> tuple[object, ...]:
    context = getcontext()
    return context.prec, context.rounding


def _csv_settings(csv: Any) -> list[object]:
    options = [name for name in dir(csv.Dialect) if not name.startswith("_")]
    dialects = [
        (name, [getattr(csv.get_dialect(name), option) for option in options])
        for name in csv.list_dialects()
    ]
    return [csv.field_size_limit(), *dialects]


def settings_prefixes(source: Any) -> Iterable[str]:
    """How the environment variables begin that a source of pydantic-settings may take."""
    for name, field in source.settings_cls.model_fields.items():
        alias = field.validation_alias
        choices = getattr(alias, "choices", [alias])
        for word in (name, *(getattr(choice, "path", [choice])[0] for choice in choices)):
            if word:
                yield f"{source.env_prefix}{word}"
                yield from [word] if word != name or alias else []
