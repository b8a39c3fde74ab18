"""Keep an AI agent's run."""

__version__ = "0.1.0"
