"""The page in a browser, against the routes alone."""

import threading

import pytest
import uvicorn
from playwright.sync_api import expect

from airflow_train_provider.core.status import Cause, Ending
from airflow_train_provider.testing.ports import free_port
from airflow_train_provider.ui import routes
from tests.support.waiting import until

from .browser import chromium, new_page
from .recorded import RecordedRun, recorded_search

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tab):
    port, page, errors = free_port(), new_page(browser), []
    server = uvicorn.Server(uvicorn.Config(routes.app, host="127.0.0.1", port=port, log_config=None))
    serving = threading.Thread(target=server.run)
    serving.start()
    page.on("pageerror", lambda error: errors.append(error))
    page.on(
        "console",
        lambda message: (
            message.type == "error" and "Failed to load" not in message.text and errors.append(message.text)
        ),
    )

    def visit(xcom):
        until(lambda: server.started)
        tab.show(xcom)
        page.goto(f"http://127.0.0.1:{port}/?dag_id=test&map_index={{MAP_INDEX}}")
        return page

    yield visit
    page.context.close()
    server.should_exit = True
    serving.join()
    assert errors == []


def test_a_trainers_text_stays_text(visit, tmp_path):
    text = "<b id=made>x</b>"
    run = RecordedRun(tmp_path, hyperparameters={text: text})
    run.launch(where=text)
    run.measure(range(3), lambda step: {text: step, "__proto__": 1e308 * (-1) ** step, "flat": 0})
    run.checkpoint(text, metrics={text: 1})
    run.end_attempt(Cause.FAILED, text)
    run.change(outcome=Ending(cause=Cause.FAILED, detail=text))

    page = visit(run.xcom)

    for section in ("status", "curves", "attempts", "checkpoints", "settings"):
        expect(page.locator(f"#{section}")).to_contain_text(text)
    page.get_by_role("button", name="Log scale").click()
    expect(page.locator("polyline")).to_have_count(3)
    expect(page.locator("#made")).to_have_count(0)


def test_a_curve_can_be_read_and_zoomed_and_marks_the_resume(visit, tmp_path):
    run = RecordedRun(tmp_path)
    for steps in (range(1, 61), range(51, 101)):
        run.launch()
        run.measure(steps, lambda step: {"loss": 1000 - step})
        run.end_attempt(Cause.PREEMPTED)
    page = visit(run.xcom)
    chart = page.get_by_role("img", name="loss by step")

    expect(page.locator(".resume")).to_have_count(1)
    box = chart.bounding_box()
    chart.hover(position={"x": box["width"] - 2, "y": 50})
    expect(page.locator(".tip")).to_contain_text("900step 100")
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    expect(page.locator("polyline")).to_have_count(1)
    page.get_by_role("button", name="Reset zoom").click()
    expect(page.locator("polyline")).to_have_count(2)


def test_a_thousand_trials_are_sorted_and_paged(visit, tmp_path):
    xcom, trials = recorded_search(tmp_path, 1000)
    by_rate = sorted(trials, key=lambda trial: trial.hyperparameters["lr"])
    page = visit(xcom)
    first, last = page.locator("tbody .link").first, page.locator("tbody .link").last

    expect(first).to_have_text(str(min(trials, key=lambda trial: trial.value or 9).number))
    expect(page.get_by_role("img", name="loss by lr").locator(".trial")).to_have_count(960)
    for expected in (by_rate[0], by_rate[-1]):
        page.get_by_role("button", name="lr").click()
        expect(first).to_have_text(str(expected.number))
    page.get_by_role("button", name="Last page").click()
    expect(last).to_have_text(str(by_rate[0].number))
    last.click()
    expect(page.get_by_role("alert")).to_contain_text("finds no record")
    expect(last).to_be_visible()
