"""What is taken for a credential, and what is left alone."""

import base64
import logging
import os
from dataclasses import dataclass
from types import SimpleNamespace

import httpx2
import openai
import pydantic
import pytest

from kortecx.credentials import find, is_credential_name, redact, strip

SECRET = "hunter2-s3cr3t"


@pytest.mark.parametrize(
    "name",
    [
        *("api_key", "apiKey", "X-API-KEY", "Authorization", "authorization_token", "password"),
        *("clientSecret", "AWS_SECRET_ACCESS_KEY", "Ocp-Apim-Subscription-Key", "Set-Cookie"),
    ],
)
def test_credential_names_are_known_in_any_spelling(name):
    assert is_credential_name(name)


@pytest.mark.parametrize(
    "name",
    ["max_tokens", "token_url", "secret_name", "author", "keyword", "page_token", "key", "design"],
)
def test_names_that_only_resemble_them_are_not(name):
    assert not is_credential_name(name)


@pytest.mark.parametrize(
    "template",
    [
        "cannot connect to postgresql://app:{}@db/app",
        "host=db password={} dbname=app",
        "Server=db;Pwd={};",
        "GET https://api.example.com/v1?q=tides&api_key={}&page=2",
        "GET https://maps.example.com/v1?key={}",
        "sent Authorization: Bearer {}.",
        '{{"access_token": "{}", "expires_in": 60}}',
        "Settings(password='{}', port=5432)",
        "next=https://example.com/in?token={}",
    ],
)
def test_credential_is_redacted_by_its_form_and_the_rest_stays(template):
    once = redact(template.format(SECRET))
    assert once == template.format("[redacted]")
    assert redact(once) == once


@pytest.mark.parametrize(
    "text",
    [
        "Basic authentication failed; send a Bearer token.",
        "The Basic subscription-2024 plan",
        "Unexpected token: ')' at https://example.com:8080/a@b?sort=name&key=price",
        "Client(api_key=None, max_tokens=4096) needs task-0123456789abcdef-2",
        "Missing key 'password' in the sk-learn-compatible-estimator",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_known_credential_is_redacted_however_it_is_quoted():
    secret = 'pa"ss/wo rd\n'
    quoted = [secret, repr(secret), "pa%22ss%2Fwo+rd%0A", secret.encode(), {secret: 1}]
    assert redact(quoted, [secret]) == [
        *("[redacted]", "'[redacted]'", "[redacted]", b"[redacted]"),
        {"[redacted]": 1},
    ]


def test_strip_takes_credentials_from_any_depth_and_says_which():
    tool = {
        "server_url": "https://mcp.example.com/sse?token=one",
        "headers": {"X-Tenant-Pass-Code": "two", "Accept": "text/plain"},
        "source": {"authentication": {"type": "api_key", "key": "three"}},
        "query": [["api-key", "Four-4"], ["page", "2"]],
    }
    data, removed = strip({"tools": [tool], "max_tokens": 5})
    assert removed == ("one", "two", "three", "Four-4")
    assert data["tools"][0] == {
        "server_url": "https://mcp.example.com/sse?token=[redacted]",
        "headers": {"X-Tenant-Pass-Code": "[redacted]", "Accept": "text/plain"},
        "source": {"authentication": {"type": "api_key", "key": "[redacted]"}},
        "query": [["api-key", "[redacted]"], ["page", "2"]],
    }
    assert tool["headers"]["X-Tenant-Pass-Code"] == "two"


def test_strip_leaves_schemas_and_tables_whole():
    data = {
        "properties": {"password": {"type": "string", "enum": ["a"]}},
        "required": ["password", "user"],
        "headers": ["Name", "Price"],
    }
    assert strip(data) == (data, ())


class Settings:
    api_key = SECRET


@dataclass(slots=True)
class Slotted:
    db_password: str


def closing_over(token):
    return lambda: token


@pytest.mark.parametrize(
    "holder",
    [
        lambda: SECRET,
        Settings,
        lambda: Slotted(SECRET),
        lambda: closing_over(SECRET),
        lambda: {"anything": pydantic.SecretStr(SECRET)},
        lambda: {"credentials": {"erp": [SECRET]}},
        lambda: {"url": f"redis://:{SECRET}@cache"},
        lambda: openai.OpenAI(api_key=SECRET),
        lambda: {"dsn": f"host=db password={SECRET}"},
        lambda: httpx2.Headers({"X-Api-Key": SECRET}),
        lambda: {"Authorization": "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()},
    ],
)
def test_find_sees_a_credential_wherever_an_object_keeps_it(holder):
    assert SECRET in find(holder())


def test_key_that_looks_generated_is_found_under_any_name():
    assert find({"azure": "4f1c9b07e2d84a6f9c3b5a7d1e8f2c60"}) == {
        "4f1c9b07e2d84a6f9c3b5a7d1e8f2c60"
    }


def test_find_has_no_limit_of_size_or_depth():
    deep = SimpleNamespace(api_key=SECRET)
    for _ in range(5000):
        deep = SimpleNamespace(inner=deep)
    assert find({"docs": [{"id": n} for n in range(20_000)], "deep": deep}) == {SECRET}


def test_find_takes_no_ordinary_string():
    deps = SimpleNamespace(
        orders=["ORD-1001"],
        customers=["6512bd43d9caa6e02c990b0a"],
        tool="lookup_order",
        report="Quarterly2024Forecast",
        model="claude-sonnet-4-5-20250929",
        customer_id="cus_9s6XKzkNRiz8i3aB",
        request="0b0e2f4c-52a1-4f0e-9d57-3a8f1c2b7e90",
        sort={"key": "customer_name"},
        base_url="https://api.example.com/v1",
        log=logging.getLogger("app"),
        module=os,
    )
    assert find(deps) == set()


def test_holders_of_credentials_count_whole_except_for_what_describes_them():
    found = find({"erp": {"login": "plainword", "region": "eu-west-1"}}, all_secret=True)
    assert found == {"plainword"}


def test_find_runs_none_of_the_objects_own_code():
    calls = []

    class Lazy:
        def __getattribute__(self, name):
            calls.append(name)

        @property
        def token(self):
            calls.append("token")

    assert find([Lazy()]) == set()
    assert calls == []
