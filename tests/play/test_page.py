"""The page in a real Chromium."""

import os
import re
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import jaxworld as jw
from jaxworld.play.server import listen, serve
from jaxworld.play.video_loop import VideoLoop
from tests.play.proxy import delayed
from tests.play.room import RESOLUTION, ROOM, TIMEOUT, StubVideoModel, room_game_loop

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PIXELS = "(canvas) => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"


def no_renderer():
    raise jw.JaxworldError("<b>mine</b> is missing")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Chromium on the PATH")
    expect.set_options(timeout=TIMEOUT * 1000)
    game_loop, path = room_game_loop(tmp_path_factory.mktemp("play"), no_renderer)
    with listen(0) as listener, game_loop, serve(game_loop, listener) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        context = browser.new_context(viewport={"width": 1000, "height": 600})
        context.set_default_timeout(TIMEOUT * 1000)
        errors = []
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        context.on(
            "request",
            lambda request: None if request.url.startswith(url.partition("?")[0]) else errors.append(request.url),
        )
        page = context.new_page()
        page.goto(url)
        expect(page.locator("#banner-title")).to_have_text("Waiting for your first key")
        page.keyboard.press("p")
        yield page, path, errors
        browser.close()


@pytest.fixture
def page(site):
    """Paused at the start of an episode."""
    page, _, errors = site
    expect(page.locator("#banner-title")).to_have_text("Paused")
    page.keyboard.press("r")
    expect(field(page, "world/tick")).to_have_value("0")
    expect(page.locator("#tick")).to_have_text("0")
    yield page
    assert errors == []


def field(page, name):
    return page.locator(f"[name='{name}']")


def pose(page):
    return np.array([float(field(page, f"entity/{name}").input_value()) for name in ("x", "y", "yaw °")])


def step(page, count, key):
    tick = int(field(page, "world/tick").input_value())
    page.keyboard.down(key)
    page.keyboard.type("." * count)
    page.keyboard.up(key)
    expect(field(page, "world/tick")).to_have_value(str(tick + count))


def picture(page):
    return np.reshape(page.locator("#screen").evaluate(PIXELS), (*RESOLUTION, 4))[..., :3]


def test_keys_step_and_rewind_and_a_save_comes_back(page):
    start = pose(page)
    first = picture(page)
    step(page, 4, "w")
    heading = np.radians(start[2])
    assert (pose(page) - start)[:2] @ [np.cos(heading), np.sin(heading)] > 3
    moved = pose(page)
    page.locator("#save-name").press_sequentially("warp\n")  # letters that are also keys of the game
    expect(page.locator("#saves")).to_have_value("warp")
    expect(page.locator("#save")).to_have_text("Replace")
    page.keyboard.type(",,,,")
    expect(page.locator("#tick")).to_have_text("0")
    np.testing.assert_array_equal(picture(page), first)
    page.keyboard.down("Backspace")
    expect(page.locator("#timeline")).to_have_value("0")
    page.keyboard.up("Backspace")
    page.click("#load")
    expect(page.locator("#notices")).to_contain_text("Loaded saves/warp")
    expect(field(page, "world/tick")).to_have_value("4")
    np.testing.assert_array_equal(pose(page), moved)


def test_the_locked_mouse_turns_and_an_edit_lands_while_the_world_runs(page):
    field(page, "entity/yaw °").fill("0")
    page.keyboard.press("Enter")
    page.click("#screen")
    page.wait_for_function("() => document.pointerLockElement?.id === 'screen'")
    page.keyboard.press("p")
    expect(page.locator("#banner")).to_be_hidden()
    page.dispatch_event("#screen", "mousemove", {"movementX": 200})
    expect(field(page, "entity/yaw °")).to_have_value(f"{np.degrees(-0.5):.3f}")
    page.evaluate("document.exitPointerLock()")
    expect(page.locator("#banner-title")).to_have_text("Click to play")
    field(page, "entity/health").fill("41,6")
    page.keyboard.press("Enter")
    expect(page.locator("#health")).to_have_text("42")
    expect(page.locator("#tick")).not_to_have_text(page.inner_text("#tick"))
    page.click("#pause")


def test_each_view_shows_and_a_missing_renderer_says_why(page):
    pictures = []
    for view in ("depth", "map", "rgb", "semantic"):
        page.click(f"button[data-view={view}]")
        expect(page.locator("#screen")).to_have_attribute("data-view", view)
        pictures.append(picture(page))
    assert len({shown.tobytes() for shown in pictures}) == 4
    assert len(np.unique(pictures[3].reshape(-1, 3), axis=0)) == page.locator("#legend span").count() > 1
    page.keyboard.press("v")
    expect(page.locator("#view-problem")).to_have_text("There is no neural view: <b>mine</b> is missing")
    page.click("button[data-view=rgb]")
    expect(page.locator("#view-problem")).to_be_hidden()


def test_a_world_files_words_and_errors_are_shown_as_text(page, site):
    expect(page.locator("#description")).to_have_text("<img src=x id=injected> & <b>bold</b>")
    expect(page.locator("#world")).to_have_text(re.compile("<i>room.toml$"))
    site[1].write_text(ROOM.replace('"ball"', '"<img src=y>"'))
    expect(page.locator("#problem")).to_contain_text(re.compile("line 9.*<img src=y>"))
    assert page.locator("img, b, i").count() == 0
    site[1].write_text(ROOM.replace("luck = 3", "luck = 5"))
    expect(field(page, "variables/luck")).to_have_value("5")
    expect(page.locator("#problem")).to_be_hidden()


def test_a_second_tab_joins_and_moves_only_its_own_player(page):
    page.locator("#save-name").fill("alone")
    page.click("#save")
    expect(page.locator("#saves")).to_have_value("alone")
    with page.context.expect_page() as opened:
        page.click("text=Second player")
    second = opened.value
    expect(second.locator("#seat")).to_have_text("Watching")
    second.click("#join")
    expect(second.locator("#seat")).to_have_text("Player 2 of 2")
    expect(second.locator("#entities")).to_have_value("1")
    before = pose(page), pose(second)
    step(second, 4, "ArrowLeft")
    expect(field(page, "world/tick")).to_have_value("4")
    assert (pose(second)[2] - before[1][2]) % 360 == pytest.approx(4 * 1.7578, abs=0.01)
    np.testing.assert_array_equal(pose(page), before[0])
    second.close()
    expect(field(page, "player 2").locator("option:checked")).to_have_text("Nobody yet")
    expect(page.locator("#saves")).to_have_text("No saves of this world")
    expect(page.locator("text=Second player")).to_be_visible()
    page.click("#leave")
    expect(page.locator("#seat")).to_have_text("Player 1 of 1")
    expect(page.locator("#saves")).to_have_value("alone")
    expect(page.locator("#leave")).to_be_hidden()


def test_after_a_menu_is_closed_its_keys_are_the_games(page):
    start = pose(page)
    field(page, "player 1").click()
    page.keyboard.press("Escape")
    step(page, 4, "a")
    expect(field(page, "player 1")).to_have_value("")
    assert np.linalg.norm((pose(page) - start)[:2]) > 3


def test_the_map_names_you_and_each_kind(page):
    page.click("button[data-view=map]")
    expect(page.locator("#legend span")).to_have_text(["you", "ball"])
    colours = page.locator("#markers").evaluate(PIXELS)
    assert len({tuple(pixel) for pixel in np.reshape(colours, (-1, 4)) if pixel[3] == 255}) >= 2
    page.click("button[data-view=rgb]")
    expect(page.locator("#markers")).to_be_hidden()


def test_over_a_slow_link_the_inspector_keeps_up(page):
    with delayed(urlsplit(page.url).port, seconds=0.06) as port:
        page.keyboard.press("p")
        remote = page.context.browser.new_page()
        remote.goto(urlsplit(page.url)._replace(netloc=f"127.0.0.1:{port}").geturl())
        for _ in range(3):  # a frozen one would show its first values for good
            expect(remote.locator("#tick")).to_have_text(re.compile(r"\d+"))
            wanted = int(remote.inner_text("#tick")) + 20
            remote.wait_for_function(f"() => +document.querySelector(\"[name='world/tick']\")?.value > {wanted}")
        page.keyboard.press("p")
        remote.close()


def test_a_video_model_is_played_with_the_keys(site):
    context = site[0].context.browser.new_context()
    with listen(0) as listener, VideoLoop("stub", StubVideoModel(), None, 0) as loop, serve(loop, listener) as url:
        page = context.new_page()
        errors = []
        page.on("pageerror", errors.append)
        page.goto(url)
        expect(page.locator("#model")).to_have_text("stub")
        page.keyboard.down("w")
        expect(page.locator("#frame-number")).to_have_text(re.compile(r"[3-9]\d|\d{3,}"))
        page.keyboard.press("p")
        expect(page.locator("#banner-title")).to_have_text("Paused")
        red, green, _, _ = page.locator("#screen").evaluate(PIXELS)[:4]
        context.close()
    assert (red > 0, green, errors) == (True, 0, [])
