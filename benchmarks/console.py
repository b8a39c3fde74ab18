"""How soon the console is usable on a very long run, and how soon a hung step shows in it.

Run from a checkout, with Chromium on PATH: python -m benchmarks.console
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict

import kortecx
from tests.support.browser import LAPTOP, ROWS, chromium, find_chromium
from tests.support.gateway import GatewayProcess
from tests.support.long_run import write_long_run


def seconds_until(page, selector, act):
    began = time.perf_counter()
    act()
    # A locator polls ever more slowly, which would be counted too.
    page.wait_for_function("css => document.querySelector(css)", arg=selector, polling=20)
    return time.perf_counter() - began


def step(label):
    return f'[aria-label="{label}"]'


def long_run(page, url, run_id, steps):
    """A new gateway and a new browser profile: nothing is cached on either side."""
    tab = page.get_by_role("tab", name="Trace")
    for name, selector, act in [
        ("open the run", step("report, committed"), lambda: page.goto(f"{url}/#/runs/{run_id}")),
        ("then its output", f"{step('Output')} .text", lambda: None),
        (
            "move the slider",
            step(f"fetch {steps // 2}, committed"),
            lambda: page.locator("[type=range]").fill(str(steps // 2 * 2)),
        ),
        ("open the trace", "[role=treeitem]", tab.click),
        ("then a span", step("Step"), lambda: None),
    ]:
        yield name, seconds_until(page, selector, act), page.locator(ROWS).count()


def hung_step(page, url, store):
    """The step starts in this process, and the gateway is another."""
    with store.record("hangs") as run:
        page.goto(f"{url}/#/runs/{run.id}")
        page.get_by_text("No step has started").wait_for()
        took = seconds_until(page, step("hang, running"), lambda: run.step("hang"))
        yield "a hung step shows", took, page.locator(ROWS).count()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--output-mb", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    if not find_chromium():
        print("\nInstall Chromium to measure the console.")
        return
    seconds, rows = defaultdict(list), defaultdict(int)
    with tempfile.TemporaryDirectory() as folder, kortecx.open(folder) as store:
        run_id = write_long_run(store, given.steps, given.output_mb * 1_000_000)
        with chromium() as browser:
            for _ in range(given.repeats):
                with GatewayProcess(folder) as gateway, browser.new_page(viewport=LAPTOP) as page:
                    time.sleep(3)  # a new window's own start-up is not the console's
                    for name, took, count in [
                        *long_run(page, gateway.url, run_id, given.steps),
                        *hung_step(page, gateway.url, store),
                    ]:
                        seconds[name].append(took)
                        rows[name] = max(rows[name], count)
    print(f"{given.steps:,} steps, a {given.output_mb} MB output, {given.repeats} repeats")
    print(f"{'':20}{'median s':>10}{'worst s':>10}{'DOM rows':>10}")
    for name, times in seconds.items():
        print(f"{name:20}{statistics.median(times):10.2f}{max(times):10.2f}{rows[name]:10}")


if __name__ == "__main__":
    main()
