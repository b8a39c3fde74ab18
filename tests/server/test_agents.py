import json
import math
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import kortecx
from kortecx import KxClient
from kortecx.values import from_json, to_json
from kortecx_server import GatewayLimits
from tests.support import deployed
from tests.support.gateway import agent_socket, eventually, raw_request, serving, strict_json

SECRET = "sk-live-9f8e7d6c5b4a"


def until(socket, *kinds):
    frames = [strict_json(socket.recv(60))]
    while frames[-1]["type"] not in kinds:
        frames.append(strict_json(socket.recv(60)))
    return frames


def converse(socket, message, **more):
    socket.send(json.dumps({"message": message, **more}))
    return until(socket, "done", "error")


def test_socket_streams_tools_narration_and_the_answer(url):
    with agent_socket(url, "helper") as socket:
        started, call, result, narration, *tokens, done = converse(socket, "tides")
        again = converse(socket, "waves")[-1]
        reset = converse(socket, "sand", session_id="fresh")[-1]

    assert (call["type"], call["arguments"]["value"]) == ("tool_call", {"term": "tides"})
    assert (result["ok"], result["result"]["value"]) == (True, "notes on tides")
    assert (narration["type"], narration["text"]) == ("narration", "Reading the notes.")
    assert [frame["offset"] for frame in (narration, *tokens)] == [0, 0, 4]
    assert [frame["text"] for frame in tokens] == ["one ", "two"]
    assert (done["status"], done["answer"]) == ("finished", "1 lines from notes on tides")
    assert done["instance_id"] == started["instance_id"] != again["instance_id"]
    assert [row["model"] for row in done["models"]] == ["small"]
    assert [write["operation"] for write in done["proposed_writes"]] == ["file_ticket"]
    assert done["chain_links"][-1]["reason"] == "condition_false"
    assert (again["session_id"], reset["session_id"]) == (started["session_id"], "fresh")


def test_failed_tool_and_failed_run_are_frames(url):
    with agent_socket(url, "helper") as socket:
        *_, result, done = converse(socket, "nothing")
    assert (result["ok"], result["error"]) == (False, "LookupError: no such entry")
    assert (done["status"], done["error"]["step_name"]) == ("failed", "look_up")


def test_closing_the_socket_cancels_the_run(location, tmp_path):
    gate = tmp_path / "gate"
    with kortecx.open(location, app=deployed) as store, serving(store) as url:
        with agent_socket(url, "slow") as socket:
            socket.send(json.dumps({"message": str(gate)}))
            run_id = until(socket, "tool_call")[0]["instance_id"]
            assert converse(socket, "another")[-1]["error"]["code"] == "conflict"
        eventually(lambda: store.state(run_id).cancel_requested)
        gate.touch()
        eventually(lambda: store.state(run_id).status == "cancelled")
        assert [step.name for step in store.state(run_id).steps.values()] == ["hold"]


def test_closing_before_the_run_has_started_cancels_it_too(url, served, tmp_path):
    with agent_socket(url, "slow") as socket:
        socket.send(json.dumps({"message": str(tmp_path / "gate")}))
    eventually(lambda: served.journal.read(kinds=["cancel_requested"]))
    (tmp_path / "gate").touch()
    assert KxClient(served).runs.wait("latest").status == "cancelled"


def test_hanging_up_does_not_stop_a_blocking_run(url, served, tmp_path):
    body = json.dumps({"message": str(tmp_path / "gate")}).encode()
    with raw_request(url, f"POST /v1/agents/slow/run\nContent-Length: {len(body)}") as peer:
        peer.sendall(body)
        eventually(lambda: served.journal.read(kinds=["proposed"]))
    with KxClient(url) as kx:
        assert kx.runs.wait("latest", timeout_s=0.3).status == "running"
        (tmp_path / "gate").touch()
        assert kx.runs.wait("latest").status == "finished"


def test_bad_message_gets_an_error_and_the_socket_stays_open(url):
    with agent_socket(url, "helper") as socket:
        for text, said in [
            ("hello", "not the JSON"),
            (b"\xff", "not the JSON"),
            ('{"message": 1}', "message"),
            ('{"message": "m", "session_id": ""}', "session_id"),
            ('{"message": "m", "connections": {}}', "Only POST"),
            ('{"message": ' + "[" * 100_000, "nested"),
        ]:
            socket.send(text)
            assert said in until(socket, "error", "done")[-1]["error"]["message"]
        assert converse(socket, "tides")[-1]["status"] == "finished"
    with pytest.raises(InvalidStatus, match="404"):
        agent_socket(url, "essay").__enter__()


def test_message_past_the_limit_closes_the_socket(served):
    with (
        serving(served, limits=GatewayLimits(body_bytes=100)) as url,
        agent_socket(url, "helper") as socket,
        pytest.raises(ConnectionClosed, match="1009"),
    ):
        converse(socket, "x" * 200)
    assert served.journal.head() == 0


def test_connections_reach_the_steps_and_are_kept_nowhere(url, served, http, caplog):
    connections = {"erp": {"base_url": "https://erp.example", "token": SECRET}}
    with KxClient(url) as kx:
        worked = kx.agents.run("clerk", "order", connections=connections)
        failed = kx.agents.run("clerk", "fail", connections=connections)
        kept = [
            kx.runs.export(run.instance_id, format=format)
            for run in (worked, failed)
            for format in ("kortecx", "otlp")
        ]
        assert kx.agents.run("clerk", "order").status == "failed"
    assert worked.answer == len(SECRET)
    assert failed.error.message.startswith("The ERP refused the token")

    refused = http.post("/v1/agents/clerk/run", json={"message": "m", "connections": [SECRET]})
    assert refused.status_code == 400
    kept += [path.read_bytes() for path in Path(served.location).rglob("*") if path.is_file()]
    kept += [refused.content, repr(failed).encode(), caplog.text.encode()]
    assert not [data for data in kept if SECRET.encode() in data]


def test_every_answer_is_strict_json_whatever_the_values(http):
    value = ["\x00", "\udc00", math.nan, math.inf, -0.0, 2**70, {"\udc00": b"\xff"}]
    response = http.post("/v1/runs", json={"name": "echo", "args": {"value": to_json(value)}})
    assert repr(from_json(strict_json(response.text)["result"])) == repr(value)

    topic = to_json("\udc00\x00")
    http.post("/v1/runs", json={"name": "essay", "args": {"topic": topic}})
    runs = [run["instance_id"] for run in http.get("/v1/runs").json()["runs"]]
    step = http.get(f"/v1/runs/{runs[0]}/projection").json()["motes"][0]["mote_id"]
    views = ["", "/record", "/receipt", "/trace/lines", "/outcome", f"/diff/{runs[1]}"]
    paths = [f"/v1/runs/{run}{view}" for run in runs for view in views]
    for path in [*paths, f"/v1/runs/{runs[0]}/spans/{step}", "/v1/events"]:
        assert isinstance(strict_json(http.get(path).raise_for_status().text), dict | list)
