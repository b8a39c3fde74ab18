"""The tour of a run's windows, line by line, on a store and through a gateway."""

import getpass
import re
import shutil
import socket
import urllib.request
from pathlib import Path

import pytest
from blake3 import blake3

from tests.cli.driver import read_until
from tests.support.cluster import free_port
from tests.support.services import unavailable


@pytest.fixture
def kx_demo(either):
    return either, either.json("demo")


def has_keys(row, keys):
    return set(keys.split()) <= row.keys()


def test_runs_are_listed_newest_first_and_paged(either):
    made = [either.new_run(f"run quote item{n}") for n in range(22)][::-1]
    assert re.findall(r"^[0-9a-f]{32}", either("runs list").out, re.MULTILINE) == made
    first = either.json("runs list --limit 20")
    lowest = first["runs"][-1]["registered_seq"]
    rest = either.json(f"runs list --limit 20 --before-seq {lowest}")
    assert [run["instance_id"] for run in first["runs"] + rest["runs"]] == made
    assert (first["has_more"], rest["has_more"]) == (True, False)
    assert has_keys(first["runs"][0], "name status registered_seq registered_unix_ms")
    assert f"--before-seq {lowest}" in either("runs list --limit 20").err


def test_the_graph_shows_state_class_result_and_seq(kx_demo):
    kx, ran = kx_demo
    assert has_keys(ran, "instance_id status result_ref executed reused")
    graph = kx.json(f"projection --instance {ran['instance_id']}")
    assert has_keys(graph, "instance_id status current_seq digest")
    ids = {mote["mote_id"] for mote in graph["motes"]}
    edges = [edge for mote in graph["motes"] for edge in mote["parents"]]
    assert edges
    assert all(e["parent_id"] in ids and e["edge_kind"] in ("data", "control") for e in edges)
    shown = kx(f"projection --instance {ran['instance_id']}")
    for mote in graph["motes"]:
        row = shown.row(f" {mote['mote_id'][:8]} ")
        assert mote["name"] in row
        assert f"committed {mote['nd_class']} {mote['committed_seq']} " in row
        assert row.endswith(mote["result_ref"][:12])


def test_time_travel_folds_a_prefix(either):
    run = either.new_run("run quote tea")
    past = either.json(f"projection --instance {run} --at-seq 3")
    assert (past["current_seq"], past["status"]) == (3, "running")
    assert [(m["name"], m["state"]) for m in past["motes"]] == [("describe", "running")]
    assert "had not started" in either(f"projection {run} --at-seq 0").out
    assert "as of seq 3" in either(f"projection --instance {run} --at-seq 3").out
    assert either.json(f"projection --instance {run} --at-seq 99999") == either.json(
        f"projection --run {run[:6]}"
    )


def test_events_are_filtered_and_end_with_their_cursor(either):
    either("run quote tea")
    either("run broken", code=1)
    everything = either("events --all --json").json_lines
    head = everything[-1]["seq"]
    feed = either("events --all --kind committed,failed --json").json_lines
    assert [event["kind"] for event in feed] == ["committed", "committed", "failed", "failed"]
    assert all(has_keys(event, "seq instance_id kind") for event in feed)
    later = either(f"events --all --since {feed[1]['seq']} --json").json_lines
    assert later == [event for event in everything if event["seq"] > feed[1]["seq"]]
    shown = either("events --all --kind committed,failed").out.splitlines()
    assert (len(shown), shown[-1]) == (5, f"-- caught up at seq {head} --")
    assert either(f"events --all --since {head}").out == f"-- caught up at seq {head} --\n"
    assert "not both" in either.refuses("events --all --instance latest", code=2)
    assert "--all" in either.refuses("events", code=2)


def test_following_sees_what_another_process_writes(either, store):
    run = either.new_run("run refund --set amount=10", code=3)
    paused_at = either.json(f"projection {run}")["current_seq"]
    one, every, kinds, since = (
        either.spawn(line).stdout
        for line in (
            f"events --instance {run} --follow",
            "events --all --follow",
            "events --all --kind committed,failed --follow",
            f"events --all --since {paused_at} --follow",
        )
    )
    read_until(one, "run_paused")
    read_until(every, "run_paused")
    other = store.run("quote", {"item": "tea"}).id
    store.cancel(run, by="test")
    assert other[:8] in read_until(every, "run_registered")
    assert re.search("committed +describe", next(kinds))
    assert re.match(rf" *{paused_at + 1} .* run_registered +quote", next(since))
    assert re.search("(cancel_requested|run_ended) +refund", next(one))


def test_reasoning_turns_show_branch_tool_and_caps(kx_demo):
    kx, ran = kx_demo
    line = f"react list --instance {ran['instance_id']}"
    turns = kx.json(f"{line} --limit 50")["turns"]
    assert all(has_keys(turn, "turn turn_mote_id chain branch tool_id seq") for turn in turns)
    assert [turn["seq"] for turn in turns] == sorted((turn["seq"] for turn in turns), reverse=True)
    assert turns[0]["branch"] == "answer"
    fired = next(turn for turn in turns if turn["branch"] == "tool")
    row = kx(line).row(f" {fired['turn_mote_id'][:8]} ")
    assert f"tool {fired['tool_id']}" in row
    assert f" {fired['max_turns']} {fired['max_tool_calls']} " in row
    chain = [turn for turn in turns if turn["chain"] == fired["chain"]]
    assert kx.json(f"{line} --chain {fired['chain']}")["turns"] == chain
    assert kx.json(f"{line} --chain {'0' * 64}")["turns"] == []
    assert kx.json(f"{line} --limit 1") == {"turns": turns[:1], "has_more": True}


def test_reranks_show_the_permutation(kx_demo):
    kx, ran = kx_demo
    turn = kx.json(f"rerank list --instance {ran['instance_id']}")["turns"][0]
    assert sorted(turn["permutation"]) == list(range(turn["candidate_count"]))
    row = kx(f"rerank list --instance {ran['instance_id']}").row(turn["rerank_mote_id"][:8])
    assert f"{turn['model_id']} reranked {turn['candidate_count']} {turn['seq']}" in row
    assert row.endswith(" ".join(map(str, turn["permutation"])))


def test_content_comes_back_as_its_bytes(either):
    ran = either.json("run binary")
    line = f"content get --ref {ran['result_ref']} --instance {ran['instance_id']}"
    payload = bytes(range(256))
    assert either(line).data == payload
    assert either(f"{line} --out result.bin").out == ""
    assert Path("result.bin").read_bytes() == payload
    assert either.json(line) == {
        "content_ref": blake3(payload).hexdigest(),
        "len": 256,
        "payload_hex": payload.hex(),
    }


def test_content_is_scoped_and_cannot_be_probed(either):
    ours, theirs = either.json("run quote tea"), either.json("run quote coffee")
    uploaded = either("content put -", input=b"mine").out.strip()
    assert either(f"content get --ref {uploaded}").data == b"mine"
    refusals = {
        either.refuses(f"content get --ref {ref} {scope}")
        for ref, scope in [
            (theirs["result_ref"], f"--instance {ours['instance_id']}"),
            (uploaded, f"--instance {ours['instance_id']}"),
            ("0" * 64, f"--instance {ours['instance_id']}"),
            (ours["result_ref"], ""),
            ("0" * 64, ""),
        ]
    }
    assert len(refusals) == 1


def test_telemetry_is_listed_and_totalled(either):
    either("run quote tea")
    run = either.new_run("""run catalogue --set 'items=["a", "b", "c"]'""")
    rows = either.json("telemetry list")["rows"]
    assert [(r["model_id"], r["wall_clock_ms"], r["output_tokens"]) for r in rows] == [
        ("scripted", 7, 20)
    ] * 4
    assert has_keys(rows[0], "mote_id instance_id tool_id input_tokens seq")
    assert either.json(f"telemetry list --instance {run}")["rows"] == rows[:3]
    assert either.json(f"telemetry list --mote {rows[1]['mote_id']}")["rows"] == [rows[1]]
    older = either.json(f"telemetry list --limit 200 --before-seq {rows[1]['seq']}")
    assert older["rows"] == rows[2:]
    assert "scripted - 7 ms 100 20 unknown" in either(f"telemetry list --run {run}").row(
        "describe#3"
    )
    summary = either.json("telemetry summary")
    assert summary["complete"]
    assert has_keys(summary["rows"][0], "model_id count total_input_tokens total_cached_tokens")
    assert either("telemetry summary").row("scripted").endswith("4 400 unknown 80 28 unknown")
    assert " 3 300 " in either(f"telemetry summary --instance {run}").row("scripted")


def test_deleted_sidecars_come_back_empty_and_change_no_digest(shop):
    run = shop.new_run("run quote tea")
    shop("feedback submit --rating up --message-id m1")
    before = shop.json(f"projection {run}")
    for path in Path("store").iterdir():
        if path.name.startswith(("telemetry", "feedback")):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert shop.json("telemetry summary") == {"rows": [], "complete": False}
    assert shop.json("feedback list")["rows"] == []
    assert "kx telemetry rebuild" in shop("telemetry list").err
    assert shop.json(f"projection {run}") == before
    assert "1 call," in shop("telemetry rebuild").out
    assert shop.json("telemetry summary")["rows"][0]["count"] == 1


def test_alerts_hold_terminal_failures_and_lead_to_the_moment(either):
    either("run quote tea")
    older, run = (either.new_run("run broken", code=1) for _ in range(2))
    alerts = either.json("alerts list")["alerts"]
    assert [alert["instance_id"] for alert in alerts] == [run, older]
    assert has_keys(alerts[0], "mote_id reason_class seq")
    assert either.json(f"alerts list --instance {run} --limit 50")["alerts"] == alerts[:1]
    assert either.json(f"alerts list --before-seq {alerts[0]['seq']}")["alerts"] == alerts[1:]
    shown = either("alerts list")
    assert shown.row(run[:8]).endswith("broken explode exception ValueError: out of stock")
    [travel] = re.findall(r"kx (projection [^#]*)", shown.err)
    assert either.json(travel)["status"] == "failed"


def test_rating_again_overwrites(either):
    run = either.new_run("run quote tea")
    answer = either("receipt latest").row("message id").split()[-1]
    either(f"feedback submit --rating up --message-id {answer}")
    either(
        f"feedback submit --rating down --message-id {answer} --instance {run} "
        '--comment "missed the second constraint"'
    )
    [row] = either.json("feedback list")["rows"]
    assert (row["message_id"], row["rating"], row["instance_id"]) == (answer, "down", run)
    assert row["submitted_by"] == getpass.getuser()
    shown = either(f"feedback list --instance {run}").row(answer)
    assert re.fullmatch("down .* missed the second constraint", shown)
    assert "--message-id" in either.refuses("feedback submit --rating up", code=2)


def test_a_score_counts_turns_against_the_budget(kx_demo):
    kx, ran = kx_demo
    score = kx.json(f"eval score {ran['instance_id']}")
    turns = kx.json("react list latest")["turns"]
    assert (score["terminal"], score["reached_answer"]) == (True, True)
    assert score["turns_used"] == len(turns)
    assert score["turn_budget_used_per_mille"] == 1000 * len(turns) // score["max_turns"]
    assert has_keys(score, "tool_calls_used rejections tool_budget_used_per_mille")
    assert f"{len(turns)} of {score['max_turns']}" in kx(f"eval score {ran['instance_id']}").out


@pytest.mark.parametrize("options", ["", "--tolerance 20"])
def test_the_regression_gate_needs_no_store(kx, folder, options):
    report = kx.json(f"eval run {options}")
    assert (report["ok"], report["regressions"]) == (True, [])
    shown = kx(f"eval run {options}")
    assert all(str(gate["per_mille"]) in shown.row(gate["id"]) for gate in report["gates"])
    assert not list(folder.iterdir())


def test_rerun_overlays_the_arguments(kx_demo):
    kx, ran = kx_demo
    run, args = ran["instance_id"], kx.json("runs show latest")["args"]
    assert "finished" in kx(f"runs rerun {run} --set topic=hello --wait").out
    assert kx.json("runs show latest")["args"] == {**args, "topic": "hello"}
    kx(f"runs rerun {run} --set count=3 --wait --out result.txt")
    latest = kx.json("runs show latest")
    assert latest["args"] == {**args, "count": 3}
    assert blake3(Path("result.txt").read_bytes()).hexdigest() == latest["result_ref"]
    same = kx.json(f"runs rerun {run} --wait")
    assert (same["result_ref"], same["executed"]) == (ran["result_ref"], 0)


def test_with_nothing_named_commands_reach_the_default_gateway(kx, folder, monkeypatch):
    try:
        socket.create_server(("127.0.0.1", 50151)).close()
    except OSError:
        unavailable("something else is listening on port 50151")
    metrics = f"127.0.0.1:{free_port()}"  # Installing Prometheus may start it on the usual 9090.
    monkeypatch.delenv("KX_STORE")
    gateway = kx.spawn(f"serve --dev-allow-local --metrics-listen {metrics}")
    assert gateway.stdout.readline() == "Serving at http://127.0.0.1:50151\n"
    run = kx.new_run("demo")
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert run in kx("runs list").out
    assert not list(Path().iterdir())
    with urllib.request.urlopen(f"http://{metrics}/metrics") as page:
        assert re.search(rb"^kortecx_runs_registered_total 1\b", page.read(), re.MULTILINE)
    gateway.terminate()
    assert gateway.wait() == 0
