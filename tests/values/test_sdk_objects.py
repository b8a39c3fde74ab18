"""The objects are made by the real clients, from scripted replies."""

import httpx2
import pytest

from kortecx.values import decode, encode, encode_result

openai = pytest.importorskip("openai")
anthropic = pytest.importorskip("anthropic")


def client(sdk, reply):
    headers = {"x-request-id": "req_1", "request-id": "req_1"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply, headers=headers))
    return sdk(
        api_key="none", base_url="http://model.test", http_client=httpx2.Client(transport=transport)
    )


def chat_completion():
    calls = [
        {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}},
        {"id": "2", "type": "custom", "custom": {"name": "g", "input": "x"}},
    ]
    message = {"role": "assistant", "content": None, "tool_calls": calls, "reasoning": {"a": [1]}}
    reply = {
        "id": "c",
        "model": "m",
        "choices": [{"index": 0, "finish_reason": "a_future_reason", "message": message}],
        "usage": {"prompt_tokens": 1, "prompt_tokens_details": {"cached_tokens": 0}},
    }
    return client(openai.OpenAI, reply).chat.completions.create(model="m", messages=[])


def response():
    text = {"type": "output_text", "text": "hi", "annotations": [{"type": "a_future_note"}]}
    reply = {
        "id": "r",
        "created_at": 1,
        "status": "a_future_status",
        "tool_choice": "auto",
        "tools": [{"type": "function", "name": "f", "parameters": {"type": "object"}}],
        "output": [
            {"type": "reasoning", "id": "1", "summary": []},
            {"type": "function_call", "call_id": "2", "name": "f", "arguments": "{}"},
            {"type": "message", "id": "3", "role": "assistant", "content": [text]},
            {"type": "a_future_item", "id": "4", "payload": {"x": 1}},
        ],
    }
    return client(openai.OpenAI, reply).responses.create(model="m", input="hi")


def message():
    reply = {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "a-future-model",
        "stop_reason": "a_future_reason",
        "content": [
            {"type": "thinking", "thinking": "hm", "signature": "s"},
            {"type": "text", "text": "hi"},
            {"type": "tool_use", "id": "1", "name": "f", "input": {"type": "text", "text": "x"}},
            {"type": "a_future_block", "data": [1]},
        ],
        "usage": {"input_tokens": 5, "output_tokens": 1, "cache_read_input_tokens": 9},
    }
    return client(anthropic.Anthropic, reply).messages.create(model="m", max_tokens=9, messages=[])


@pytest.mark.parametrize("call", [chat_completion, response, message])
def test_a_response_comes_back_as_it_went_in(call):
    original = call()
    stored, first = encode_result(original, type(original))
    for returned in (first, decode(stored.data, "json", type(original))):
        assert returned == original
        assert repr(returned) == repr(original)
        assert returned.to_dict(warnings=False) == original.to_dict(warnings=False)
        assert returned._request_id == "req_1"
        assert encode(returned, identity=True) == encode(original, identity=True)


def test_a_response_reads_as_plain_data_without_its_class():
    original = message()
    stored, _ = encode_result(original, type(original))
    assert decode(stored.data, "json")["content"][1]["text"] == "hi"
