import shutil
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from kortecx import KxClient
from tests.support.gateway import APP, GatewayProcess, ask, free_port
from tests.support.services import unavailable


def samples(text):
    return {
        (sample.name.removeprefix("kortecx_"), sample.labels.get("reason")): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_scrape_counts_the_journal_and_passes_promtool(location):
    address = f"127.0.0.1:{free_port()}"
    with GatewayProcess(location, app=APP, metrics_listen=address) as gateway:
        with KxClient(gateway.url) as kx:
            kx.runs.run("essay", {"topic": "nothing"})
            kx.runs.run("wire", {"amount": 1})
            before_a_model = samples(ask(f"http://{address}", "GET", "/metrics").text)
            for count in (1, 2):
                kx.runs.run("essay", {"topic": "tides", "count": count})
            head = kx.store.health().head_seq
        scrape = ask(f"http://{address}", "GET", "/metrics").text
        assert ask(gateway.url, "GET", "/metrics").status_code == 404

    found = samples(scrape)
    recent = {name: found.pop((name, reason)) for name, reason in found.keys() - before_a_model}
    assert recent.keys() == {"mote_wall_p50_ms", "mote_wall_p95_ms", "output_tokens_window"}
    assert recent["output_tokens_window"] == 30
    assert found == {
        ("runs_registered_total", None): 4,
        ("motes_proposed_total", None): 6,
        ("motes_committed_total", None): 4,
        ("motes_failed_total", None): 2,
        ("motes_failed_by_reason_total", "exception"): 2,
        ("effects_staged_total", None): 1,
        ("journal_seq", None): head,
        ("build_info", None): 1,
    }

    promtool = shutil.which("promtool") or unavailable("promtool is not installed")
    check = [promtool, "check", "metrics"]
    advice = subprocess.run(check, input=scrape, capture_output=True, text=True).stderr
    assert advice.splitlines() == [
        f"kortecx_mote_wall_{which}_ms metric names should not contain abbreviated units"
        for which in ("p50", "p95")
    ]
