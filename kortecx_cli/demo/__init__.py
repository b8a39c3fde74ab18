"""The workflows that every `kx` knows. They work offline: a stand-in plays the model."""

from kortecx_cli.demo._chat import chat, publish
from kortecx_cli.demo._research import research

__all__ = ["chat", "publish", "research"]
