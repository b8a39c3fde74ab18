"""A web app whose processes share one store, and finish each other's runs after a restart.

    uvicorn --app-dir examples web_app:app --workers 3
    curl -X PUT localhost:8000/reports/first -d 'tides are caused by the moon'
    curl localhost:8000/reports/first

Kill it while a report is under way and start it again: no finished section is written twice.
It needs the `server` extra, for Starlette and uvicorn. `$KX_STORE` says where runs are kept.
"""

import asyncio
import contextlib

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import kortecx
from kortecx.errors import Conflict, InvalidInput


@kortecx.step
async def write_section(number: int, word: str) -> str:
    await asyncio.sleep(0.3)  # A model call would go here.
    return f"{number}. {word.capitalize()}"


@kortecx.workflow
async def report(outline: str) -> list[str]:
    return [await write_section(n, word) for n, word in enumerate(outline.split(), 1)]


async def order_report(request):
    outline = (await request.body()).decode(errors="replace")
    try:  # The key makes a repeated request harmless.
        run = await request.state.store.astart(
            report, {"outline": outline}, key=request.path_params["name"]
        )
    except (Conflict, InvalidInput) as error:
        return JSONResponse({"error": str(error)}, 409 if isinstance(error, Conflict) else 400)
    return JSONResponse({"run": run.id}, 202)


def show_report(request):
    store = request.state.store
    if (taken := store.journal.key("report", request.path_params["name"])) is None:
        return JSONResponse({"error": "There is no such report."}, 404)
    run = store.get(taken.run_id)
    written = sum(step.state == "committed" for step in run.state.steps.values())
    sections = run.result() if run.status == "finished" else None
    return JSONResponse({"status": run.status, "written": written, "sections": sections})


@contextlib.asynccontextmanager
async def lifespan(app):
    # Every process is a worker too. A run has one owner at a time, whichever claims it first.
    with kortecx.open(app=[report]) as store, store.worker():
        yield {"store": store}


app = Starlette(
    routes=[
        Route("/reports/{name}", order_report, methods=["PUT"]),
        Route("/reports/{name}", show_report),
    ],
    lifespan=lifespan,
)
