"""The standard library's docstrings, read from its source files. No module is imported."""

import ast
import math
import re
import sysconfig
from collections import Counter
from pathlib import Path
from typing import TypedDict

_PASSAGE_CHARS_MAX = 600
_TERMS_MAX = 12
_DOCSTRING = re.compile(r"(\"{3}|'{3})(.*?)\1", re.DOTALL)
_COMMON = frozenset(
    """a about an and are as at be by can do does for from how i if in is it me of on or please
    python tell that the this to use what when which why with work works you""".split()  # noqa: SIM905
)


class Passage(TypedDict):
    title: str
    text: str


def terms(text: str) -> list[str]:
    """The words worth searching for, each once and without a plural's s."""
    words = (word for word in re.findall(r"[^\W_]{2,}", text.lower()) if word not in _COMMON)
    stems = (re.sub(r"(?<=\w\w[^s])s$", "", word) for word in words)
    return list(dict.fromkeys(stems))[:_TERMS_MAX]


def hits(words: list[str], text: str) -> list[int]:
    """How often each of `words` begins a word of `text`."""
    text = text.lower()
    return [
        len(re.findall(rf"(?<![^\W_]){re.escape(word)}", text)) if word in text else 0
        for word in words
    ]


def modules() -> dict[str, Path]:
    """Public modules, and those of packages, by name. Test suites and GUI toolkits are left out."""
    root = Path(sysconfig.get_path("stdlib"))
    found = {}
    for path in sorted([*root.glob("*.py"), *root.glob("*/*.py")]):
        name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        if not re.search(
            r"(^|\.)_|-|^(test|distutils|idlelib|lib2to3|tkinter|turtle|pydoc_|encodings)", name
        ):
            found[name] = path
    return found


def best_modules(query: str, limit: int) -> list[str]:
    """A rough first pass over all the sources, since parsing them all would take seconds."""
    words = terms(query)
    texts = {
        name: " ".join([name, *(found[2] for found in _DOCSTRING.finditer(_source(path)))])
        for name, path in (modules() if words else {}).items()
    }
    return _ranked(words, texts)[:limit]


def best_passages(query: str, module: str, limit: int) -> list[Passage]:
    found = {passage["title"]: passage for passage in passages(module)}
    texts = {title: f"{title} {passage['text']}" for title, passage in found.items()}
    return [found[title] for title in _ranked(terms(query), texts)[:limit]]


def passages(module: str) -> list[Passage]:
    """The docstrings of a module and of its public classes, functions and methods."""
    found: list[Passage] = []

    def visit(node: ast.Module | ast.ClassDef | ast.FunctionDef, title: str) -> None:
        if text := " ".join((ast.get_docstring(node) or "").split()):
            found.append({"title": title, "text": text[:_PASSAGE_CHARS_MAX]})
        for child in () if isinstance(node, ast.FunctionDef) else node.body:
            if isinstance(child, ast.ClassDef | ast.FunctionDef) and child.name[0] != "_":
                visit(child, f"{title}.{child.name}")

    if (path := modules().get(module)) is None:
        raise LookupError(f"The standard library has no Python source for {module!r:.60}.")
    visit(ast.parse(_source(path)), module)
    return found


def _source(path: Path) -> str:
    return path.read_text("utf-8", "replace")


def _ranked(words: list[str], texts: dict[str, str]) -> list[str]:
    """The keys of the texts that match, best first, by BM25 and then by name."""
    counts = {key: found for key, text in texts.items() if any(found := hits(words, text))}
    holders = Counter(at for found in counts.values() for at, count in enumerate(found) if count)
    mean_chars = sum(map(len, texts.values())) / max(len(texts), 1)

    def score(key: str) -> float:
        damping = 0.3 + 0.9 * len(texts[key]) / mean_chars
        return sum(
            math.log(1 + len(texts) / holders[at]) * count / (count + damping)
            for at, count in enumerate(counts[key])
            if count
        )

    return sorted(counts, key=lambda key: (-score(key), key))
