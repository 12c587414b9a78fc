"""The report in headless Chromium. Debian has it as `chromium` and `chromium-driver`."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.wait import WebDriverWait

import finegrid as fg
from finegrid.report.maps import map_section
from tests.report.towns import HOSTILE, town_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert binary and driver, "Install chromium and chromium-driver, as .ci/run does."
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in ("headless=new", "disable-dev-shm-usage", "window-size=1300,1000"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
    # The browser's own background traffic goes nowhere.
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    study = town_study(compare={"folds": 3})
    mapped = fg.make_map(study, "lm")
    counts = mapped.map
    viewer = map_section(counts, "lm", {"SD": lambda step: np.sqrt(counts.raster(step))})
    page = fg.compare(study, ["area", "lm"], map=False).report([viewer, *mapped.sections()[1:]])
    return counts, page, page.write(tmp_path_factory.mktemp("report"))


def find(browser, selector):
    return browser.find_element("css selector", selector)


def picture(browser, shown):
    """The canvas, once it shows a layer and time step."""
    WebDriverWait(browser, 60).until(
        lambda _: find(browser, ".viewer").get_attribute("data-shown") == shown
    )
    return browser.execute_script("return document.querySelector('canvas').toDataURL()")


def opened(browser, path):
    browser.get(path.as_uri())
    browser.execute_script("document.querySelector('canvas').scrollIntoView({block: 'center'})")
    return picture(browser, "Mean 0")


def test_it_opens_offline_without_errors_and_with_names_intact(browser, report):
    browser.get_log("performance")
    opened(browser, report[2])
    events = [json.loads(each["message"])["message"] for each in browser.get_log("performance")]
    requests = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
    urls = {each["request"]["url"] for each in requests if each["documentURL"].startswith("file:")}
    assert {url for url in urls if not url.startswith("data:")} == {report[2].as_uri()}
    assert browser.get_log("browser") == []
    assert find(browser, "h1").text == HOSTILE
    assert browser.execute_script("return window.broken") is None
    labels = browser.execute_script(
        "return [...document.querySelectorAll('text')].map(t => t.textContent)"
    )
    assert {"住宅", "<b>$shops_$"} <= set(labels)


def test_the_slider_the_switch_the_wheel_and_a_drag_each_change_the_map(browser, report):
    seen = [opened(browser, report[2])]
    find(browser, "input[type=range]").send_keys(Keys.ARROW_RIGHT)
    seen.append(picture(browser, "Mean 1"))
    assert find(browser, "output").text == "12:00"
    find(browser, ".layers button:last-child").click()
    seen.append(picture(browser, "SD 1"))
    canvas = find(browser, "canvas")
    ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(canvas), 0, -300).perform()
    WebDriverWait(browser, 60).until(lambda _: picture(browser, "SD 1") != seen[-1])
    seen.append(picture(browser, "SD 1"))
    ActionChains(browser).drag_and_drop_by_offset(canvas, 80, 40).perform()
    seen.append(picture(browser, "SD 1"))
    assert len(set(seen)) == 5
    find(browser, ".zoom button:last-child").click()
    assert picture(browser, "SD 1") == seen[2]
    assert browser.get_log("browser") == []


def test_the_pointer_reads_the_cell_and_the_unit_under_it(browser, report):
    counts = report[0]
    opened(browser, report[2])
    canvas = find(browser, "canvas")
    side = 0.96 * canvas.size["height"] / 30
    row, column = 12, 17
    offset = round((column + 0.5 - 15) * side), round((row + 0.5 - 15) * side)
    ActionChains(browser).move_to_element_with_offset(canvas, *offset).perform()
    value, unit = find(browser, ".pointer").text.split("\n")
    assert float(value.removeprefix("Mean: ")) == pytest.approx(counts.raster(0)[row, column], 0.01)
    pieces = np.flatnonzero(counts.overlap.cell == row * 30 + column)
    here = counts.overlap.starts.searchsorted(pieces, "right") - 1
    assert unit.removeprefix("Unit ") in counts.units.ids[here]


def test_the_map_works_inside_a_notebooks_frame(browser, report, tmp_path):
    page = replace(report[1], sections=[map_section(report[0], "lm")])
    (tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{page._repr_html_()}", "utf-8")
    browser.get((tmp_path / "cell.html").as_uri())
    browser.switch_to.frame(0)
    assert picture(browser, "Count 0")
    assert find(browser, "h1").text == HOSTILE
