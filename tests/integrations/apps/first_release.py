"""A program on the transport that runs on release 0.1 too, which wrote `first_release.kx.jsonl`.

That is its export from a run that was stopped at `stop`, after its last request.
"""

import httpx2
import openai

import kortecx
from kortecx.integrations.http import KortecxTransport

sent = []


def stop():
    pass


def _answer(request):
    sent.append(request)
    if request.url.path == "/gone":
        return httpx2.Response(404, json={"error": "no"})
    return httpx2.Response(200, json={"id": "r1", "text": "said", "access_token": "issued"})


@kortecx.workflow
def first_release() -> list:
    http = httpx2.Client(transport=KortecxTransport(httpx2.MockTransport(_answer)))
    gpt = openai.OpenAI(
        api_key="none",
        base_url="http://model.test/v1",
        http_client=http,
        default_query={"keyword": "tides", "code": "made-up-code-1"},
    )
    tools = [{"type": "mcp", "authorization": "made-up-token-1"}]
    seen = [
        gpt.responses.create(model="m", input="hi", tools=tools, extra_body={"api_key": "x"}).id,
        gpt.files.retrieve("file-1").id,
        http.post("http://login.test/token", data={"grant_type": "x"}).json()["access_token"],
        http.post("http://model.test/model/m/invoke", json={}).json()["text"],
        http.get("http://model.test/gone").status_code,
    ]
    stop()
    return seen
