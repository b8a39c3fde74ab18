import json

import pytest

import kortecx
from tests.support.gateway import agent_socket, strict_json


@kortecx.step(retries=1, backoff_s=0)
def answer() -> str:
    context = kortecx.current()
    context.emit("Hello ")
    if context.attempt == 1:
        raise ConnectionError
    context.emit("world")
    return "Hello world"


@kortecx.agent
def chat(message: str) -> str:
    return answer()


@pytest.fixture
def served(tmp_path):
    with kortecx.open(tmp_path / "served", app=chat) as opened:
        yield opened


def follow(http, run, **headers):
    return http.get(f"/v1/runs/{run.id}/follow", headers={"accept": "text/event-stream", **headers})


def frames(response):
    blocks = [block.splitlines() for block in response.text.split("\n\n")]
    found = [dict(line.split(": ", 1) for line in block) for block in blocks]
    return [frame for frame in found if "data" in frame]


def test_an_event_source_goes_on_from_its_last_id_and_is_then_told_to_stop(served, http):
    run = served.run(chat, {"message": "hi"})
    *whole, done = frames(follow(http, run))
    texts = [json.loads(frame["data"])["text"] for frame in whole if frame.get("event") == "delta"]
    assert ("".join(texts), done["event"]) == ("Hello world", "done")
    assert frames(follow(http, run, **{"last-event-id": whole[2]["id"]}))[:-1] == whole[3:]
    assert follow(http, run, **{"last-event-id": whole[-1]["id"]}).status_code == 204
    assert "takes a cursor" in follow(http, run, **{"last-event-id": "x"}).text


def test_the_socket_says_that_a_retrys_text_replaces_the_failed_attempts(url):
    tokens = []
    with agent_socket(url, "chat") as socket:
        socket.send(json.dumps({"message": "hi"}))
        while (frame := strict_json(socket.recv(60)))["type"] != "done":
            if frame["type"] == "token":
                tokens.append((frame["attempt"], frame["offset"], frame["text"]))
    assert tokens == [(1, 0, "Hello "), (2, 0, "Hello "), (2, 6, "world")]
