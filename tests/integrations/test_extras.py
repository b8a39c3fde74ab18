import pytest

from tests.support.processes import output_of


@pytest.mark.parametrize(
    ("module", "missing", "extra"),
    [
        ("http", "httpx2", "openai"),
        ("langgraph", "langchain_core", "langgraph"),
        ("openai_agents", "agents", "openai-agents"),
        ("prices", "genai_prices", "prices"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
    ],
)
def test_missing_extra_is_named_in_one_line(module, missing, extra):
    message = output_of(f"""
        import sys
        from kortecx.errors import MissingExtra
        sys.modules[{missing!r}] = None
        try:
            import kortecx.integrations.{module}
        except MissingExtra as error:
            print(error)
    """)
    assert f'pip install ".[{extra}]"' in message
    assert "\n" not in message
