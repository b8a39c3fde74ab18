import os
import subprocess
import sys

import schemathesis

from kortecx.operations import table
from scripts.generate_http_reference import PAGE, reference

# Random ids and names find nothing, so most requests would go no further than a 404.
KNOWN = """
[parameters]
"path.instance_id" = "latest"
"path.other_id" = "latest"
"path.name" = "helper"
"body.name" = "echo"
"""


def test_reference_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == reference(), "Run scripts/generate_http_reference.py"


def test_document_is_valid_openapi(http):
    schemathesis.openapi.from_dict(http.get("/v1/openapi.json").json()).validate()


def test_generated_requests_get_no_5xx_and_answers_that_fit_the_document(url, served, tmp_path):
    served.run("refund", {"amount": 1})
    served.run("wire", {"amount": 1})
    served.run("essay", {"topic": "nothing"})
    served.run("helper", {"message": "tides"})
    (tmp_path / "schemathesis.toml").write_text(KNOWN)
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{url}/v1/openapi.json"),
        *("--checks=not_a_server_error,response_schema_conformance", "--phases=fuzzing"),
        *("--seed=1", f"--max-examples={os.environ.get('KX_TEST_EXAMPLES', 5)}"),
        *("--generation-database=none", "--suppress-health-check=all", "--request-timeout=120"),
        "--exclude-operation-id=events.tail",  # it never ends
    ]
    environment = {**os.environ, "NO_PROXY": "127.0.0.1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(table()) + 1}" in done.stdout  # less the tail, plus traces and health
