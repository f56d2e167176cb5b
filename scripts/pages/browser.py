"""Headless Chromium, which is $CHROMIUM or else the one on PATH, and a user's moves."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, ViewportSize, expect, sync_playwright

API_KEY = "pages-check"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b> </s> {bot_name}"
PATIENCE_MILLISECONDS = 180_000
DESKTOP: ViewportSize = {"width": 1360, "height": 860}
PHONES: list[ViewportSize] = [
    {"width": width, "height": height}
    for width, height in [(320, 568), (412, 732), (540, 720), (568, 320), (915, 412)]
]


@contextmanager
def chromium() -> Iterator[Browser]:
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or set CHROMIUM"
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@contextmanager
def visitor(browser: Browser, url: str, **options: Any) -> Iterator[Page]:
    """Gives a blank tab with empty storage. No script may fail, or call another host."""
    faults: list[str] = []
    requested: list[str] = []
    logged: list[str] = []
    with browser.new_context(**{"viewport": DESKTOP, **options}) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        context.on("weberror", lambda event: faults.append(event.error.message))
        context.on("weberror", lambda event: print(event.error.stack))
        context.on("request", lambda request: requested.append(request.url))
        context.on("console", lambda message: logged.append(message.text))
        yield context.new_page()
    faults += [address for address in requested if not address.startswith(url)]
    faults += [line for line in logged if "Content Security Policy" in line]
    assert not faults, faults


def enter_key(page: Page, key: str = API_KEY) -> None:
    page.fill("#api-key", key)
    page.press("#api-key", "Enter")


def sign_in(page: Page) -> None:
    expect(page.locator("#trouble")).to_have_text("Enter the server's API key.")
    enter_key(page)
    expect(page.locator("#trouble")).to_be_hidden()


def visit(page: Page, url: str) -> Page:
    page.goto(url)
    sign_in(page)
    return page


def reload(page: Page) -> None:
    page.reload()
    sign_in(page)


def send(page: Page, message: str) -> None:
    page.fill("#message", message)
    page.press("#message", "Enter")


def await_reply(page: Page) -> None:
    expect(page.locator("#stop")).to_be_disabled()


def say(page: Page, message: str) -> None:
    send(page, message)
    await_reply(page)


def said(page: Page) -> list[str]:
    return list(page.locator("#chat .text").all_text_contents())


def open_chat(page: Page, title: str) -> None:
    page.click("#show-chats")
    page.locator("#chat-list .open", has_text=title).first.click()
