"""What the demo has in place of a model: fixed rules, reported under a name that says so."""

import re

import kortecx
from kortecx_cli.demo._library import hits, terms

MODEL = "stand-in"


def report(role: str, given: object, produced: object) -> None:
    """Usage as a model call would report it. A token here is a word or a mark, and is free."""
    tokens_in, tokens_out = (len(re.findall(r"\w+|\S", str(text))) for text in (given, produced))
    kortecx.current().usage(
        model=MODEL,
        provider="demo",
        role=role,
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        cached_tokens=0,
        cost_usd=0.0,
    )


def best_sentence(query: str, text: str) -> str:
    words, sentences = terms(query), re.split(r"(?<=[a-z)]\.) (?=[A-Z])", text)
    best = max(sentences, key=lambda sentence: sum(map(bool, hits(words, sentence))))
    return best if len(best) <= 200 else best[:200].rpartition(" ")[0]
