"""Vote on the page of a real `bora arena` in headless Chromium.

Its submissions are endpoints of this script's own. It needs scripts/arena on PYTHONPATH.
"""

import json
import os
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import shared
from arena_process import Arena, bora, call
from browser import (
    API_KEY,
    MARKUP,
    PHONES,
    await_reply,
    chromium,
    reload,
    said,
    say,
    send,
    visit,
    visitor,
)
from playwright.sync_api import Page, Route, expect

# Only their ends tell them apart.
MODELS = [f"mistral-small-24b-instruct-{end}" for end in ("older", "newer")]
BATTLES, VOTES = "**/v1/battles", "**/vote"


class Endpoint(BaseHTTPRequestHandler):
    """Signs and repeats the user's words. A model fails if they are `fail` and its name's end."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        words, name = request["messages"][-1]["content"], request["model"][-5:]
        self.send_response(500 if words in ("fail", f"fail {name}") else 200)
        self.end_headers()
        reply = {"choices": [{"message": {"content": f"{name}: {words}"}}]}
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def places(arena: Arena) -> list[Any]:
    return list(call(arena.url + "v1/leaderboard")["submissions"])


def count_battles(arena: Arena) -> int:
    return int(places(arena)[0]["num_battles"])


def refresh(page: Page) -> None:
    page.evaluate("dispatchEvent(new Event('focus'))")


def replies(page: Page) -> list[str]:
    return list(page.locator("#replies .text").all_text_contents())


def vote(page: Page, choice: str = "a") -> None:
    page.click(f"#vote-{choice}")
    expect(page.locator("#ballot")).to_be_hidden()


def expect_note(page: Page, text: str) -> None:
    expect(page.locator("#chat .bot").last).to_contain_text(text)


def check_a_growing_field(page: Page, url: str) -> None:
    say(page, "Hello")
    expect(page.locator("#error")).to_contain_text("none is deployed")
    for count, model in enumerate(MODELS):
        advice = page.locator("#too-few")
        expect(advice).to_be_visible()
        expect(advice).to_contain_text(f"this arena has {count} deployed")
        expect(advice).to_contain_text("bora submit FILE")
        bora("submissions", "add", "--url", url, "--model", model)
        refresh(page)
    expect(advice).to_be_hidden()
    expect(page.locator("#error")).to_be_hidden()


def check_votes(page: Page, arena: Arena) -> None:
    """The older submission wins twice and ties once, so it must stand above the newer."""
    for turn in range(3):
        say(page, MARKUP)
        offered = replies(page)
        assert sorted(offered) == [f"newer: {MARKUP}", f"older: {MARKUP}"]
        expect(page.locator(".pane :is(img, b)")).to_have_count(0)
        assert "instruct" not in page.locator("#replies").inner_text()
        older = "ab"[offered.index(f"older: {MARKUP}")]
        choice = older if turn < 2 else "tie"
        vote(page, choice)
        assert said(page)[-1] == offered[choice == "b"]
        expect_note(page, f"{older.upper()} was {places(arena)[0]['submission_id']}")
        expect(page.locator("#message")).to_be_focused()
    expect(page.locator("#places td:first-child")).to_contain_text(["older", "newer"])
    expect(page.locator("#places td:last-child")).to_have_text(["83.3%", "16.7%"])


def check_ratings(page: Page, arena: Arena, folder: Path) -> None:
    winner, loser = (place["submission_id"] for place in places(arena))
    rows = [f"{i},{winner},{loser},{i % 2 == 0}" for i in range(1000)]
    (folder / "battles.csv").write_text("\n".join(["id,winner,loser,tie", *rows]))
    bora("battles", "import", str(folder / "battles.csv"))
    refresh(page)
    expect(page.locator(".scale")).to_have_count(2)
    cells = page.locator("#places td:nth-child(3)").all_inner_texts()
    for cell, place in zip(cells, places(arena), strict=True):
        ends = zip(cell.split(" to "), place["celo_rating_interval"], strict=True)
        assert all(abs(float(text) - end) <= 0.5 for text, end in ends), (cell, place)
    lefts = page.locator(".scale span").evaluate_all("s => s.map(e => e.offsetLeft)")
    assert lefts[0] > lefts[1], lefts


def check_an_open_ballot(page: Page, arena: Arena) -> None:
    """It outlasts stray keys, a reload and the arena's crash."""
    say(page, "Hello")
    offered, before = replies(page), count_battles(arena)
    page.keyboard.type("Typed ahead")
    for key in ["Tab", "Enter", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#ballot")).to_be_focused()
    arena.crash()
    reload(page)
    assert replies(page) == offered
    expect(page.locator("#message")).to_have_value("Typed ahead")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect_note(page, "Your vote is counted: B is better")
    expect(page.locator("#message")).to_be_focused()
    assert count_battles(arena) == before + 1


def check_lost_votes(page: Page, arena: Arena) -> None:
    def lose_the_answer(route: Route) -> None:
        route.fetch()
        route.abort()

    for lose, goes_on_from, note in [
        (lose_the_answer, 0, "first vote had arrived, and stands: A is better"),
        (lambda route: route.abort(), 1, "Your vote is counted: B is better"),
    ]:
        say(page, "Hello")
        offered, before = replies(page), count_battles(arena)
        page.route(VOTES, lose)
        page.click("#vote-a")
        expect(page.locator("#question")).to_contain_text("not confirmed")
        page.unroute(VOTES)
        vote(page, "b")
        expect_note(page, note)
        assert said(page)[-1] == offered[goes_on_from]
        assert count_battles(arena) == before + 1

    # The arena answers alike for a battle that has expired and one that it never held.
    say(page, "Hello")
    page.route(VOTES, lambda r: r.continue_(url=f"{arena.url}v1/battles/old/vote"))
    vote(page)
    expect_note(page, "your vote is not counted")
    page.unroute(VOTES)


def check_a_ballot_on_phones(page: Page, arena: Arena) -> None:
    for turn, phone in enumerate(PHONES, 1):
        page.set_viewport_size(phone)
        say(page, "A long message. " * 20)
        before = count_battles(arena)
        for heading in page.locator("#replies h2").all():
            expect(heading).to_be_in_viewport(ratio=0.9)
        expect(page.locator("#replies h2")).to_have_text(["Reply A", "Reply B"])
        a, tie, b = (shared.size_of(page, f"#vote-{c}") for c in ("a", "tie", "b"))
        assert a["y"] == b["y"] and abs(a["width"] - b["width"]) < 1, (a, b)
        # Twice while the vote is under way, and once after it.
        finger = tie["x"] + tie["width"] / 2, tie["y"] + tie["height"] / 2
        page.touchscreen.tap(*finger)
        page.touchscreen.tap(*finger)
        expect(page.locator("#ballot")).to_be_hidden()
        page.touchscreen.tap(*finger)
        expect(page.locator("#chat li")).to_have_count(2 * turn)
        assert count_battles(arena) == before + 1


def check_failures(page: Page, site: shared.Site) -> None:
    say(page, "fail newer")
    expect_note(page, "Only one model answered")
    refresh(page)
    marks = page.locator("#places tr", has_text="newer").locator(".badge")
    expect(marks).to_have_text(["down"])
    expect(page.locator("#too-few")).to_be_visible()

    with site.held(page):
        send(page, "fail")
        page.keyboard.type("Typed ahead")
    await_reply(page)
    expect(page.locator("#error")).to_contain_text("no submission replied")
    expect(page.locator("#message")).to_have_value("Typed ahead")
    assert said(page)[-1] == "fail"


def main(folder: Path) -> None:
    os.environ.update(XDG_DATA_HOME=str(folder), BORA_API_KEY=API_KEY)
    endpoint = ThreadingHTTPServer(("127.0.0.1", 0), Endpoint)
    threading.Thread(target=endpoint.serve_forever, daemon=True).start()
    with closing(Arena()) as arena, chromium() as browser:
        with visitor(browser, arena.url) as page:
            visit(page, arena.url)
            check_a_growing_field(page, f"http://127.0.0.1:{endpoint.server_port}")
            check_votes(page, arena)
            check_ratings(page, arena, folder)
            check_an_open_ballot(page, arena)
            check_lost_votes(page, arena)
        with visitor(browser, arena.url, has_touch=True) as page:
            check_a_ballot_on_phones(visit(page, arena.url), arena)
        site = shared.Site(arena.url, arena.process, BATTLES, vote)
        shared.check_all(browser, site)
        # This comes last, since a submission that has failed rests.
        with visitor(browser, arena.url) as page:
            check_failures(visit(page, arena.url), site)
    print("The arena's page works.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
