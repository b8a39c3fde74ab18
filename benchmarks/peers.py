"""Each peer on SQLite in WAL mode with synchronous=FULL, and with its network features off."""

import contextlib
import sqlite3


def connect(path):
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
    return connection


@contextlib.contextmanager
def dbos_on(where):
    """`where` is a folder or a PostgreSQL URL. Workflows must be declared before this."""
    from dbos import DBOS

    if not isinstance(where, str):
        connect(where / "dbos.sqlite").close()  # WAL stays set, and FULL is SQLite's default.
        where = f"sqlite:///{where}/dbos.sqlite"
    config = {"name": "bench", "system_database_url": where, "log_level": "CRITICAL"}
    DBOS(config=config | {"enable_otlp": False, "application_version": "1"})
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()


@contextlib.contextmanager
def langgraph_on(folder, state, node, again):
    """A graph whose one node runs for as long as `again(state)` holds."""
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    builder = StateGraph(state).add_node("work", node).add_edge(START, "work")
    builder.add_conditional_edges("work", lambda now: "work" if again(now) else END)
    with contextlib.closing(connect(folder / "langgraph.sqlite")) as connection:
        saver = SqliteSaver(connection)
        saver.setup()
        graph = builder.compile(checkpointer=saver)
        config = {"configurable": {"thread_id": "1"}, "recursion_limit": 100_000}
        yield lambda given: graph.invoke(given, config, durability="sync")


@contextlib.contextmanager
def burr_on(folder, work, steps):
    """A function that builds the application, from its last checkpoint if it has one."""
    from burr.core import ApplicationBuilder, action, default, expr
    from burr.core.persistence import SQLitePersister

    @action(reads=["n"], writes=["n", "text"])
    def advance(state):
        return state.update(n=state["n"] + 1, text=work(state["n"]))

    @action(reads=[], writes=[])
    def done(state):
        return state

    with contextlib.closing(connect(folder / "burr.sqlite")) as connection:
        persister = SQLitePersister(str(folder / "burr.sqlite"), connection=connection)
        persister.initialize()
        yield (
            lambda: (
                ApplicationBuilder()
                .with_actions(advance=advance, done=done)
                .with_transitions(
                    ("advance", "advance", expr(f"n < {steps}")), ("advance", "done", default)
                )
                .with_identifiers(app_id="1")
                .initialize_from(persister, True, {"n": 0}, "advance")
                .with_state_persister(persister)
                .build()
            )
        )
