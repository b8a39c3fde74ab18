"""A suite on disk: a folder of cases, their recordings and a baseline."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct

from kortecx.errors import InvalidInput, NotFound, TooLarge

BASELINE = "baseline.json"
BUILTIN_SUITE = Path(__file__).with_name("builtin")
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
FILE_BYTES_MAX = 64 << 20

T = TypeVar("T")


class _Strict(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt field is refused, since it would otherwise be an expectation that cannot fail."""


class ToolUse(_Strict, frozen=True):
    name: str
    arguments: dict[str, Any] | None = None
    """Left out, any arguments match."""


class Expect(_Strict, frozen=True):
    answer: Any = UNSET
    answer_contains: tuple[str, ...] = ()
    error: str | None = None
    """The name of the exception that the run should fail with."""
    tools: list[ToolUse] | None = None
    model_calls: Annotated[int, Meta(ge=1)] | None = None


class Case(_Strict, frozen=True, kw_only=True):
    workflow: str
    note: str = ""
    args: dict[str, Any] = {}
    deps: Any = None
    recording: Annotated[str, Meta(pattern=r"^[^/\\\x00]+\.jsonl\Z")] | None = None
    python: str | None = None
    """The version under which the recording's fingerprints were taken."""
    live: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()
    expect: Expect


class Baseline(_Strict, frozen=True):
    suite_digest: str
    gates: dict[str, int]
    scorers: tuple[str, ...] = ()
    """The user's own, among the gates. They are used again without being asked for."""
    cases: dict[str, dict[str, int]] | None = None
    """Each case's scores. Release 0.1 kept only the means."""

    def __post_init__(self) -> None:
        for scores in (self.gates, *(self.cases or {}).values()):
            for metric, score in scores.items():
                if metric not in self.scorers and not 0 <= score <= 1000:
                    raise ValueError(f"{metric} must be >= 0 and <= 1000")


def read_cases(folder: Path) -> dict[str, Case]:
    if not folder.is_dir():
        raise NotFound(f"There is no suite folder {folder}. `kx eval add RUN` starts one.")
    paths = [p for p in folder.glob("*.json") if p.name != BASELINE and p.name[0] != "."]
    if not paths:
        raise NotFound(f"The suite {folder} has no cases. Add one with `kx eval add RUN`.")
    return {path.stem: _read(path, Case) for path in sorted(paths, key=lambda path: path.name)}


def read_baseline(folder: Path) -> Baseline | None:
    return _read(folder / BASELINE, Baseline) if (folder / BASELINE).exists() else None


def file_bytes(value: Case | Baseline) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def canonical(value: object) -> str:
    """Equal for equal data, whatever the order of its keys. 1, 1.0 and true all differ."""
    return json.dumps(msgspec.to_builtins(value), sort_keys=True)


def _read(path: Path, as_type: type[T]) -> T:
    try:
        if path.stat().st_size > FILE_BYTES_MAX:
            raise TooLarge(f"{path} is over {FILE_BYTES_MAX >> 20} MiB, too large for a suite.")
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=as_type)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        what = as_type.__name__.lower()
        raise InvalidInput(f"{path} is not a valid {what}: {error!s:.200}.") from error
