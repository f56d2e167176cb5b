"""The checks of what both pages share: chats, storage, the key, errors and the layout."""

import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from browser import (
    API_KEY,
    MARKUP,
    PHONES,
    await_reply,
    enter_key,
    open_chat,
    reload,
    said,
    say,
    send,
    sign_in,
    visit,
    visitor,
)
from playwright.sync_api import Browser, Page, Route, expect


@dataclass
class Site:
    url: str
    process: subprocess.Popen[str]
    # The pattern of the URL that asks for the bot's turn.
    asking: str
    # Does what is left to do, once replies have come, before the next message.
    end_turn: Callable[[Page], None]

    def talk(self, page: Page, message: str) -> None:
        say(page, message)
        self.end_turn(page)

    @contextmanager
    def held(self, page: Page) -> Iterator[None]:
        """Holds back the page's requests for a turn, until the block ends."""
        routes: list[Route] = []
        page.route(self.asking, lambda route: routes.append(route))
        yield
        for route in routes:
            route.continue_()
        page.unroute(self.asking)


def expect_said(page: Page, *messages: str) -> None:
    expect(page.locator("#chat .user .text")).to_have_text(list(messages))


def check_the_key(page: Page, site: Site) -> None:
    page.goto(site.url)
    trouble = page.locator("#trouble")
    expect(page.locator("#api-key")).to_be_focused()
    send(page, MARKUP)
    expect(page.locator(".waiting")).to_contain_text("Your message is kept")
    enter_key(page, "wrong")
    expect(trouble).to_have_text("That API key is wrong.")
    enter_key(page, f"“{API_KEY}”")
    expect(trouble).to_contain_text("is wrong. It has the character “")
    enter_key(page)
    await_reply(page)
    site.end_turn(page)
    expect(page.locator("[role=alert]:visible")).to_have_count(0)
    assert said(page)[-2] == MARKUP
    page.click("#show-chats")
    expect(page.locator("#chat-list .title")).to_have_text([MARKUP])
    expect(page.locator(":is(.pane, dialog) :is(img, b)")).to_have_count(0)
    assert API_KEY not in page.evaluate(
        "JSON.stringify([localStorage, sessionStorage])"
    )


def check_that_chats_are_kept(page: Page, site: Site) -> None:
    visit(page, site.url)
    page.fill("[name=memory]", "A diver.")
    transcripts = {}
    for title in ["Alpha", "Beta", "Gamma"]:
        page.dblclick("#clear")
        site.talk(page, title)
        transcripts[title] = said(page)
    page.fill("#message", "A draft")
    page.goto(f"{site.url}health")
    page.go_back()
    expect(page.locator("#message")).to_have_value("A draft")
    expect(page.locator("[name=memory]")).to_have_value("A diver.")
    assert said(page) == transcripts["Gamma"]
    for title, transcript in transcripts.items():
        open_chat(page, title)
        assert said(page) == transcript

    page.click("#show-chats")
    page.click("[aria-label='Delete Alpha']")  # Unless told, Playwright says no.
    page.once("dialog", lambda question: question.accept())
    page.click("[aria-label='Delete Gamma']")
    expect(page.locator("#chat-list .title")).to_have_text(["Beta", "Alpha"])
    assert "Gamma" not in page.evaluate("JSON.stringify(localStorage)")


def check_the_keyboard(page: Page, site: Site) -> None:
    visit(page, site.url)
    message, press = page.locator("#message"), page.keyboard.press

    def tab_to(button: str, tabs: int) -> None:
        expect(message).to_be_focused()
        for _ in range(tabs):
            press("Tab")
        expect(page.locator(button)).to_be_focused()
        press("Enter")

    with site.held(page):
        page.keyboard.type("Hello")
        tab_to("#send", 1)
        tab_to("#send", 1)  # It is off while the reply is awaited.
        expect_said(page, "Hello")
        press("Shift+Tab")
        tab_to("#stop", 3)
    tab_to("#retry", 2)
    await_reply(page)
    expect(page.locator("#retry")).to_be_focused()
    expect(page.locator("#unanswered")).to_be_hidden()


def check_a_refusal(page: Page, site: Site) -> None:
    visit(page, site.url)
    # The second is a proxy's page.
    for answer, told in [
        ('{"error": "<b>no</b>"}', "The server says: <b>no</b>."),
        ("<html>", "The server answered with status 413."),
    ]:
        page.route(site.asking, lambda r, _, b=answer: r.fulfill(status=413, body=b))
        say(page, "Too long")
        expect(page.locator("#error")).to_have_text(told)
        page.fill("#message", "A draft")
        page.click("#take-back")
        expect(page.locator("#message")).to_have_value("Too long\nA draft")
        expect(page.locator("#error")).to_be_hidden()
        expect_said(page)


def check_two_tabs(first: Page, site: Site) -> None:
    visit(first, site.url)
    site.talk(first, "One")
    second = visit(first.context.new_page(), site.url)
    first.fill("[name=memory]", "A diver.")
    first.fill("#message", "A draft")
    expect(second.locator("[name=memory]")).to_have_value("A diver.")
    second.fill("[name=prompt]", "At sea.")
    site.talk(second, "Two")
    expect(first.locator("#chat .text")).to_have_text(said(second))
    reload(first)
    expect(first.locator("[name=memory]")).to_have_value("A diver.")
    expect(first.locator("[name=prompt]")).to_have_value("At sea.")
    expect(first.locator("#message")).to_have_value("A draft")

    # Both go on with one chat at once, so it becomes two.
    with site.held(first):
        send(first, "Three")
        expect_said(second, "One", "Two", "Three")
        site.talk(second, "Four")
        expect_said(first, "One", "Two", "Three", "Four")
    await_reply(first)
    site.end_turn(first)
    for tab in first, second:
        reload(tab)
    expect_said(first, "One", "Two", "Three")
    expect_said(second, "One", "Two", "Three", "Four")


def check_full_storage(page: Page, site: Site) -> None:
    visit(page, site.url)
    site.talk(page, "Saved")
    page.evaluate("""() => {
        for (let size = 1 << 23; size >= 1; size /= 2) {
            try { localStorage.setItem(`filler${size}`, "x".repeat(size)); } catch {}
        }
    }""")
    # A new turn drops the last one's candidates, so a short one may need no more room.
    unsaved = " ".join(["Unsaved"] * 2000)
    site.talk(page, unsaved)
    expect(page.locator("#unsaved")).to_contain_text("storage is full")
    page.evaluate("""() => Object.keys(localStorage)
        .filter((key) => key.startsWith("filler")).forEach((key) => localStorage.removeItem(key))""")
    page.fill("#message", "Room again")
    expect(page.locator("#unsaved")).to_be_hidden()
    reload(page)
    expect_said(page, "Saved", unsaved)


def check_a_tab_that_cannot_save(first: Page, site: Site) -> None:
    site.talk(visit(first, site.url), "One")
    second = visit(first.context.new_page(), site.url)
    first.evaluate("Storage.prototype.setItem = () => { throw new DOMException(); }; 0")
    site.talk(first, "Mine")
    site.talk(second, "Theirs")
    first.click("#show-chats")
    expect(first.locator("#chat-list li")).to_have_count(2)
    expect_said(first, "One", "Mine")
    expect_said(second, "One", "Theirs")


def check_refused_storage(page: Page, site: Site) -> None:
    page.add_init_script("""for (const name of ["localStorage", "sessionStorage"]) {
        Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError"); } });
    }""")
    visit(page, site.url)
    site.talk(page, "Hello")
    expect(page.locator("#unsaved")).to_be_visible()
    page.click("#clear")
    open_chat(page, "Hello")
    expect_said(page, "Hello")
    with page.expect_event("dialog") as warning:
        page.close(run_before_unload=True)
    warning.value.accept()


def check_a_hung_server(page: Page, site: Site) -> None:
    page.clock.install()
    visit(page, site.url)
    site.process.send_signal(signal.SIGSTOP)
    try:
        with page.expect_request(site.asking):
            send(page, "Anyone there?")
        page.clock.fast_forward(10_000)
        expect(page.locator(".waiting")).to_contain_text("Nothing has come for 10")
        page.clock.fast_forward(10_000)
        expect(page.locator("#trouble")).to_contain_text("has not answered for 10")
    finally:
        site.process.send_signal(signal.SIGCONT)
    await_reply(page)
    site.end_turn(page)
    page.clock.fast_forward(2_000)
    expect(page.locator("[role=alert]:visible")).to_have_count(0)
    assert said(page)[-2] == "Anyone there?"


def size_of(page: Page, selector: str) -> dict[str, float]:
    expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    return dict(page.locator(selector).bounding_box() or {})


def check_phones(page: Page, site: Site) -> None:
    page.goto(site.url)
    for phone in PHONES:
        page.set_viewport_size(phone)
        assert size_of(page, "#api-key")["width"] >= 150, phone
    sign_in(page)
    for message in ["One", "Two", "Three", "Four " + "long" * 30]:
        site.talk(page, message)
    for phone in PHONES:
        page.set_viewport_size(phone)
        assert size_of(page, "#scroller")["height"] >= phone["height"] / 2, phone
        expect(page.locator("#chat .text").last).to_be_in_viewport()
        for button in ["#send", "#stop", "#retry", "#clear", "#show-chats"]:
            assert size_of(page, button)["height"] >= 24
        for pane in ["settings", "aside", "chat"]:
            page.tap(f"#tabs [value={pane}]")
            overflows = """() => [...document.querySelectorAll("html, .pane, #scroller")]
                .some((box) => box.scrollWidth > box.clientWidth)
                || document.documentElement.scrollHeight > innerHeight"""
            assert not page.evaluate(overflows), (phone, pane)


def check_all(browser: Browser, site: Site) -> None:
    for check in [
        check_the_key,
        check_that_chats_are_kept,
        check_the_keyboard,
        check_a_refusal,
        check_two_tabs,
        check_full_storage,
        check_a_tab_that_cannot_save,
        check_refused_storage,
        check_a_hung_server,
        check_phones,
    ]:
        with visitor(browser, site.url, has_touch=check is check_phones) as page:
            check(page, site)
