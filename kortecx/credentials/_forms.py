"""Credentials that show what they are, wherever in a text they stand.

Every pattern begins at a fixed mark and gives up within a bounded distance, so a search takes
time in proportion to the text.
"""

import re
from collections.abc import Iterator

from kortecx.credentials._names import meaning_of

REDACTED = "[redacted]"
"""What stands in the place of a credential."""

_ISSUED_PREFIXES = (
    r"sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|gsk_"
    r"|xai-|pplx-|tvly-|r8_|pcsk_|lsv2_|npm_|pypi-|AIza|ya29\."
)
_FORMS = re.compile(
    "|".join(
        (
            r"://[^/:@\s]{0,256}:([^/\s\"'<>]{1,2048})@",  # the password of a URL
            r"://([\w-]{20,2048})@",  # a token as the user of a URL
            r"\bBasic ((?=[A-Z]?[a-z]{0,64}[A-Z\d=])[A-Za-z\d+/]{10,}+={0,2})(?![\w-])",
            r"\bBearer ((?=[A-Za-z]{0,64}[\d_=+-])[\w.~+/-]{7,}[\w=]=?)",
            rf"(?<![\w-])((?:{_ISSUED_PREFIXES})(?=[A-Za-z_-]{{0,64}}\d)[\w-]{{14,}})",
            r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
            r"(?<![\w-])(eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*)",  # a JSON web token
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----([^-]+)",
            r"hooks\.slack\.com/services/([\w/]+)",
            r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]+)",
            r"/bot(\d{5,20}:[\w-]{20,})",  # Telegram
        )
    )
)
# `name=value` as in a query, a form or a connection string, and as Python and JSON quote it.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,64}+)(?:=|["']: ?b?(?=["']))(?=[^\s&;,=])"""
)
_VALUE = re.compile(r"""'([^'\n]*+)|"([^"\n]*+)|([^\s&;,"'<>)#]++)""")
_IN_QUERY = frozenset({"key", "sig", "signature", "code", "hmac", "appid"})
_QUERY_KEY_CHARS_MIN = 12

_UNBROKEN = re.compile(r"[A-Za-z0-9]{16,}")
_DIGITS = re.compile(r"\d+")
_TOKEN_ALPHABET = re.compile(r"[\w.+/=~-]+")
_KEY_CHARS_MIN = 10
_NOT_IN_A_KEY = re.compile(r"[ /]|@[\w-]++\.\w")  # a phrase, a path or an e-mail address
_WORDS = re.compile(r"[^\W\d]+(?:[ .,:/!?']+[^\W\d]+)*[.!?]?")


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Where `text` has something with the form of a credential. Spans may overlap."""
    for match in _FORMS.finditer(text):
        yield match.span(match.lastindex or 0)
    position = 0
    while assignment := _ASSIGNMENT.search(text, position):
        position = assignment.end()
        if span := _assigned_credential(text, assignment):
            position = max(position, span[1])
            yield span


def _assigned_credential(text: str, assignment: re.Match[str]) -> tuple[int, int] | None:
    name = assignment["name"]
    in_query = text.endswith(("?", "&"), 0, assignment.start())
    if meaning_of(name) == "credential":
        chars_min = 1 if in_query else 4
    elif in_query and name.lower() in _IN_QUERY:
        chars_min = _QUERY_KEY_CHARS_MIN
    else:
        return None
    value = _VALUE.match(text, assignment.end())
    if value is None:
        return None
    start, end = value.span(value.lastindex or 0)
    if end - start < chars_min or text[start:end] in ("None", "null", "True", "False"):
        return None
    return start, end


def looks_random(text: str) -> bool:
    """Whether `text` is one piece with a long run of mixed letters and digits, as keys are."""
    if text.startswith(("/", "./", "~/")) or not _TOKEN_ALPHABET.fullmatch(text):
        return False
    runs = _UNBROKEN.findall(text)
    return any(len(_DIGITS.findall(run)) > 1 for run in runs)


def is_words(text: str) -> bool:
    """Whether `text` is a word, an identifier or a sentence, with no digit or symbol in it."""
    return _WORDS.fullmatch(text) is not None


def could_be_a_key(text: str) -> bool:
    """For a value under a name such as `key`, which as often names a row or a column."""
    return len(text) >= _KEY_CHARS_MIN and not is_words(text) and not _NOT_IN_A_KEY.search(text)
