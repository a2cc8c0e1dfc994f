"""The pages in Chromium: axe-core, WCAG 2.2's reflow and target size, the keyboard, and plays."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from tests.study.survey.support import Server, asked_for, prolific_id

_RULES = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]
_AXE = """rules => axe.run({runOnly: rules, preload: false}).then(result =>
    result.violations.map(each => [each.id, ...each.nodes.map(node => node.html)]))"""
# WCAG 2.2 AA asks for 24 px. Links within a sentence are exempt.
_SMALL_TARGETS = """() => [...document.querySelectorAll(
        "button, .button, footer a, textarea, audio, [type=text], label:has(input)")]
    .filter(each => Math.min(each.offsetWidth, each.offsetHeight) < 44)
    .map(each => each.outerHTML)"""
_OVERFLOW = "() => document.documentElement.scrollWidth - document.documentElement.clientWidth"
_FOCUS = """() => { const each = document.activeElement;
    return [each.name || each.tagName, getComputedStyle(each).outlineStyle] }"""


def unavailable(reason):
    (pytest.fail if os.environ.get("CIDET_TEST_BROWSER") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def axe():
    if not (path := os.environ.get("CIDET_TEST_AXE")):
        unavailable("CIDET_TEST_AXE does not name axe.min.js, from the npm package axe-core")
    return Path(path).read_text()


@pytest.fixture(scope="module")
def pairs(create, tmp_path_factory):
    """Two pairs of short tones."""
    root, lines = tmp_path_factory.mktemp("tones"), ["path,label,speaker"]
    for n in range(7):
        soundfile.write(root / f"{n}.wav", 0.1 * np.sin(np.arange(16000) * (n + 1) / 20), 16000)
        lines.append(f"{n}.wav,{'real' if n else 'fake'},s{n % 2}")
    (root / "clips.csv").write_text("\n".join(lines))
    settings = "trial_kind=same_different", "pool_size=2", "trials_per_person=2"
    server = Server(create("dataset=custom", f"dataset.root={root / 'clips.csv'}", *settings))
    yield server
    server.kill()


class Keyboard:
    def __init__(self, page):
        self.page, self.press = page, page.keyboard.press

    def tab_to(self, name):
        for _ in range(25):
            self.press("Tab")
            focused, outline = self.page.evaluate(_FOCUS)
            if focused == name:
                assert outline != "none"
                return
        pytest.fail(f"Tab never reaches {name}")

    def fill(self, **answers):
        """Text to type, or the place of an option among its neighbours; then send the form."""
        for name, answer in answers.items():
            self.tab_to(name)
            if isinstance(answer, str):
                self.page.keyboard.type(answer)
            else:
                for key in ["Space"] + ["ArrowDown"] * answer:
                    self.press(key)
        self.tab_to("BUTTON")
        with self.page.expect_navigation():
            self.press("Enter")

    def judge(self):
        if asked := asked_for(self.page.inner_text("main")):
            self.fill(response=1 - asked[0], confidence=asked[1] - 1)
        else:
            self.fill(response=1, confidence=3, reason="flat")


def only_listener_with(export, server, **wanted):
    trials, _ = export(server.folder)
    for name, value in wanted.items():
        trials = trials[trials[name] == value]
    assert trials["listener"].nunique() == 1
    return trials


def test_every_page_is_accessible_and_the_keyboard_is_enough(browser, axe, server, export):
    page = browser.new_page(viewport={"width": 320, "height": 568})
    keyboard, seen, complaints = Keyboard(page), [], []
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("console", lambda line: "Policy" in line.text and complaints.append(line.text))

    def check(name):
        if name not in seen:
            seen.append(name)
            page.evaluate(axe)
            assert page.evaluate(_AXE, _RULES) == [], name
            assert (page.evaluate(_OVERFLOW), page.evaluate(_SMALL_TARGETS)) == (0, []), name
            assert page.locator("#own").count() == 0

    def visit(*addresses):
        for address in addresses:
            page.goto(server.url + address)
            check(address)

    visit("return", "information", "no/such/page", f"?PROLIFIC_PID={prolific_id(90)}")
    keyboard.fill(agrees=0)
    check("privacy")
    keyboard.fill(agrees=0)
    check("screening")
    keyboard.fill(is_adult=0, has_language=0, group=0)
    check("instructions")
    keyboard.fill()
    while page.title().startswith("Question"):
        check("trial" if page.locator("audio").count() else "attention check")
        keyboard.judge()
    check("about")
    keyboard.fill(gender=2, age=5, education=1, hearing_loss=4, uses_implant=0)
    keyboard.fill(device=2, device_make=1, years_implanted="3", daily_hours="all")
    assert page.title().startswith("Error: ")
    page.wait_for_selector(".errors:focus")
    check("device, with an error")
    keyboard.fill(daily_hours="12")  # Tab selects what was typed before
    check("finished")
    own = only_listener_with(export, server, gender="non-binary")
    assert own[["response", "confidence", "reason"]].to_numpy().tolist() == [[0, 4, "flat"]] * 4
    columns = ["age", "device", "daily_hours", "plays", "finished", "attention_passed"]
    assert own[columns].iloc[0].tolist() == ["65+", "implant and hearing aid", 12, 0, True, True]
    visit(f"?PROLIFIC_PID={prolific_id(91)}", "pause", "withdraw")
    keyboard.fill()
    check("goodbye")
    assert len(seen) == 16 and complaints == []


def start(browser, server, **options):
    page = browser.new_page(**options)
    page.goto(server.url)
    for choices in (["agrees"], ["agrees"], ["is_adult", "has_language", "group"], []):
        send(page, **dict.fromkeys(choices, 0))
    return page


def send(page, **places):
    for name, place in places.items():
        page.locator(f"[name={name}]").nth(place).check(force=True)
    with page.expect_navigation():
        page.locator("button").click(force=True)


def test_plays_are_counted_and_back_shows_no_earlier_page(browser, axe, pairs, export):
    page = start(browser, pairs, viewport={"width": 320, "height": 568})
    first, second = page.locator("audio").all()

    def until(player, event, action):
        script = f"a => new Promise(done => {{ a.addEventListener('{event}', done); {action} }})"
        player.evaluate(script)
        return page.input_value("[name=plays]")

    page.wait_for_selector("audio")
    Keyboard(page).tab_to("AUDIO")
    page.keyboard.press("Space")
    assert until(first, "ended", "a.ended && done()") == "1"
    assert until(first, "playing", "a.play()") == "2"
    until(first, "pause", "a.pause()")
    until(first, "seeked", "a.currentTime = 0.4")
    assert until(first, "playing", "a.play()") == "2"  # going on is no new play
    assert until(second, "playing", "a.play()") == "3"
    assert first.evaluate("a => a.paused")
    page.reload()
    page.evaluate(axe)
    assert page.evaluate(_AXE, _RULES) == []
    page.fill("textarea", "counted")
    send(page, response=0, confidence=0)
    page.go_back()
    assert page.inner_text("h1") == "Question 2 of 4" and page.locator(":checked").count() == 0
    own = only_listener_with(export, pairs, reason="counted")
    assert own[["plays", "response", "trial_kind"]].iloc[0].tolist() == [3, 1, "same_different"]


def test_it_works_without_javascript(browser, pairs, export):
    page = start(browser, pairs, java_script_enabled=False)
    page.fill("textarea", "no script")
    send(page, response=1, confidence=4)
    own = only_listener_with(export, pairs, reason="no script").iloc[0]
    assert (own["response"], own["confidence"]) == (0, 5) and pd.isna(own["plays"])
