"""The plugin as a user meets it: installed, in a project of their own."""

import json
import sys

import pytest
import trio  # noqa: F401

import kortecx.testing._replayer  # noqa: F401
from tests.support.processes import output_of

# pytester forgets what a run imports, so the two imports above save each run the work.
pytest_plugins = ["pytester"]

APP = """
import pathlib, kortecx

def note(call):
    with pathlib.Path("calls").open("a") as file:
        print(call, file=file)

@kortecx.step
def draft(prompt: str) -> str:
    note("draft")
    return "High water\\nLow water"

@kortecx.workflow
def article(topic: str) -> str:
    return draft(f"Be brief.\\nWrite about {topic}.").upper()

@kortecx.step
async def adraft(prompt: str) -> str:
    note("adraft")
    return prompt * 2

@kortecx.workflow
async def aarticle(topic: str) -> str:
    return await adraft(topic)
"""
TEST = """
from app import article

def test_article(kx_replay):
    assert kx_replay.run(article, {"topic": "tides"}).result() == "HIGH WATER\\nLOW WATER"
"""


class Project:
    def __init__(self, pytester):
        self.pytester, self.folder = pytester, pytester.path
        self.recordings = self.folder / "recordings" / "test_it"
        self.recording = self.recordings / "test_article.json"
        self.write(app=APP, test_it=TEST)

    def write(self, **modules):
        self.pytester.makepyfile(**modules)

    def run(self, *options, **outcomes):
        plugins = ["-p", "kortecx.testing.plugin", "-p", "anyio.pytest_plugin"]
        result = self.pytester.runpytest_inprocess(*plugins, *options)
        result.assert_outcomes(**outcomes)
        return result.stdout.str()

    def calls(self):
        log = self.folder / "calls"
        return log.read_text().split() if log.exists() else []


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others are slow to load
    return Project(pytester)


def test_first_run_records_and_later_ones_execute_nothing(project, monkeypatch):
    assert "recordings/test_it/test_article.json" in project.run(passed=1)
    monkeypatch.setenv("CI", "true")
    assert "kortecx recorded" not in project.run(passed=1)
    assert project.calls() == ["draft"]
    assert not (project.folder / ".kortecx").exists()


def test_installed_entry_point_provides_the_fixture(project):
    project.pytester.runpytest_subprocess("-p", "kortecx").assert_outcomes(passed=1)


def test_plugin_imports_nothing_but_itself():
    loaded = output_of("""
        import sys, pytest
        before = set(sys.modules)
        import kortecx.testing.plugin
        new = set(sys.modules) - before
        print(sorted(name for name in new if name.split(".")[0] not in sys.stdlib_module_names))
    """)
    assert loaded == str(["kortecx", "kortecx.testing", "kortecx.testing.plugin"])


def test_missing_recording_fails_in_ci_and_executes_nothing(project, monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert "CI records nothing" in project.run(failed=1)
    assert project.calls() == []
    assert not project.recordings.exists()


def test_changed_prompt_fails_with_a_diff_until_it_is_recorded_again(project):
    project.run(passed=1)
    before = project.recording.read_text().splitlines()
    project.write(app=APP.replace("Be brief.", "Be thorough."))
    output = project.run(failed=1)
    for said in ("calls draft differently", "Be brief.", "Be thorough.", "--kx-record"):
        assert said in output
    assert "_script.py" not in output

    project.run("--kx-record", passed=1)
    after = project.recording.read_text().splitlines()
    changed = [(a.strip(), b.strip()) for a, b in zip(before, after, strict=True) if a != b]
    assert changed == [('"Be brief.",', '"Be thorough.",')]
    assert project.calls() == ["draft", "draft"]


def test_each_test_parameter_and_call_has_a_file_of_its_own(project):
    project.write(
        test_it="""
        import pytest
        from app import aarticle

        @pytest.mark.parametrize("topic", ["a/b", "a:b", "../up", "A", "a", "x" * 300])
        def test_sync(kx_replay, topic):
            assert kx_replay.run(aarticle, {"topic": topic}).result() == topic * 2

        class TestAsync:
            @pytest.mark.anyio
            @pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
            async def test_twice(self, kx_replay, anyio_backend):
                for topic in "ab":
                    assert (await kx_replay.arun(aarticle, {"topic": topic})).result() == topic * 2
        """
    )
    project.run(passed=8)
    project.run(passed=8)
    names = {path.name.lower() for path in project.recordings.iterdir()}
    assert len(names) == len(project.calls()) == 10
    assert {"test_sync[a].json", "testasync.test_twice[trio].2.json"} < names


def test_failed_run_is_kept_only_if_the_test_passes(project):
    project.write(app=APP.replace('note("draft")', 'raise PermissionError("no API key")'))
    assert "no API key" in project.run(failed=1)
    assert not project.recording.exists()

    project.write(test_it=TEST.partition(".result()")[0] + '.status == "failed"')
    project.run(passed=1)
    assert json.loads(project.recording.read_text())["facts"][-1]["status"] == "failed"


def test_kx_export_is_a_recording_that_no_flag_overwrites(project):
    def kx(*arguments):
        result = project.pytester.run(sys.executable, "-m", "kortecx_cli", *arguments)
        assert result.ret == 0, result.stderr.str()
        return result.stdout.str()

    kx("run", "article", "--app", "app.py", "--set", "topic=tides", "--store", "live")
    export = project.folder / "incident.jsonl"
    export.write_text(exported := kx("export", "latest", "--store", "live"))
    project.write(test_it=TEST.replace('{"topic": "tides"}', 'file="incident.jsonl"'))
    project.run("--kx-record", passed=1)
    assert (export.read_text(), project.calls()) == (exported, ["draft"])

    project.write(app=APP.replace("upper()", "lower().strip()"))
    assert "returns another result" in project.run(failed=1)
