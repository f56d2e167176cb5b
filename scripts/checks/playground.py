"""Drive the playground of a real `bora serve` in headless Chromium.

    playground.py BINARY MODEL                 check it
    playground.py BINARY MODEL PICTURE.png     chat a little and take a screenshot

Chromium is $CHROMIUM, or else the one on PATH.
"""

import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Locator, Page, ViewportSize, expect, sync_playwright

API_KEY = "playground-check"
DESKTOP: ViewportSize = {"width": 1360, "height": 860}
PHONE: ViewportSize = {"width": 375, "height": 667}
MARKUP = "<img src=x onerror=alert(1)><b>bold</b> </s> {bot_name}"


class Server:
    """A `bora serve` that can be stopped, and started again at the same address."""

    def __init__(self, binary: str, model: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = probe.getsockname()
        self.url = "http://{}:{}/".format(*self.address)
        self.command = [binary, "serve", "--model", model, "--threads", "1"]
        self.command += ["--http", "{}:{}".format(*self.address)]
        self.command += ["--grpc", "127.0.0.1:0", "--kv-tokens", "16384"]

    @contextmanager
    def running(self, *flags: str) -> Iterator[None]:
        environment = {**os.environ, "BORA_API_KEY": API_KEY}
        with subprocess.Popen([*self.command, *flags], env=environment) as process:
            try:
                while True:
                    assert process.poll() is None, "the server has exited"
                    with socket.socket() as client:
                        if client.connect_ex(self.address) == 0:
                            break
                    time.sleep(0.1)
                yield
            finally:
                process.terminate()


def write_adapter(folder: Path, model: str) -> None:
    """Writes a LoRA of rank 1 that is strong enough to change every reply."""
    config = json.loads(Path(model, "config.json").read_text())
    name = "base_model.model.model.layers.0.mlp.down_proj.lora_{}.weight"
    shapes = {"A": [1, config["intermediate_size"]], "B": [config["hidden_size"], 1]}
    header, data = {}, b""
    for half, shape in shapes.items():
        values = [i % 7 - 3.0 for i in range(max(shape))]
        offsets = [len(data), len(data) + 4 * len(values)]
        data += struct.pack(f"<{len(values)}f", *values)
        entry = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        header[name.format(half)] = entry
    head = json.dumps(header).encode()
    head += b" " * (-len(head) % 8)
    folder.mkdir()
    weights = struct.pack("<Q", len(head)) + head + data
    (folder / "adapter_model.safetensors").write_bytes(weights)
    lora = {"peft_type": "LORA", "r": 1, "lora_alpha": 1}
    lora["target_modules"] = ["down_proj"]
    (folder / "adapter_config.json").write_text(json.dumps(lora))


def field(page: Page, name: str) -> Locator:
    """Returns a setting's input, with its section open."""
    found = page.locator(f"#settings [name={name}]")
    found.evaluate("input => input.closest('details')?.setAttribute('open', '')")
    return found


def fill(page: Page, **settings: str) -> None:
    for name, value in settings.items():
        field(page, name).fill(value)


def last_message(page: Page) -> str:
    return page.locator("#chat .text").last.text_content() or ""


def retry(page: Page) -> str:
    page.click("#retry")
    expect(page.locator("#send")).to_be_enabled()
    return last_message(page)


def start_afresh(page: Page) -> None:
    page.click("#defaults")
    page.click("#clear")
    fill(page, best_of="2", max_output_tokens="12", min_output_tokens="12")


def say(page: Page, message: str) -> None:
    page.fill("#message", message)
    page.press("#message", "Enter")
    expect(page.locator("#send")).to_be_enabled()


def sign_in(page: Page) -> None:
    served = page.locator("#served")
    expect(served).to_have_text("Enter the server's API key.")
    expect(page.locator("#send")).to_be_disabled()
    for key, status in [
        ("wrong", "That API key is wrong."),
        (API_KEY, "-token context"),
    ]:
        page.fill("#api-key", key)
        page.press("#api-key", "Enter")
        expect(served).to_contain_text(status)


def check_a_reply(page: Page) -> None:
    fill(
        page, seed="7", max_output_tokens="12", bot_name="<i>Ann</i>", memory="A pilot."
    )
    say(page, MARKUP)
    expect(page.locator(".candidate")).to_have_count(8)
    texts = page.locator(".candidate .text").all_text_contents()
    scores = page.locator(".score").all_text_contents()
    ranked = [float(s) for s, text in zip(scores, texts, strict=True) if text.strip()]
    assert ranked == sorted(ranked, reverse=True), scores
    assert page.locator("#chat .bot .text").last.text_content() == texts[0].strip()
    expect(page.locator("#verdict")).to_contain_text("won on its mean log-probability")

    assert page.locator("#chat .user .text").text_content() == MARKUP
    expect(page.locator(".pane :is(img, b, i)")).to_have_count(0)
    model_input = page.locator("#model-input").text_content() or ""
    assert model_input.startswith("<i>Ann</i>'s Persona: A pilot.\n####\n"), model_input
    assert model_input.endswith(f"Traveller: {MARKUP}\n<i>Ann</i>:"), model_input

    retry(page)
    assert page.locator(".candidate .text").all_text_contents() == texts, "same seed"
    expect(page.locator("#chat li")).to_have_count(3)


def check_pruning(page: Page) -> None:
    fill(page, prune="2:4, 4:2", stopping_words="")
    page.click("#retry")
    expect(page.locator(".candidate.pruned .note").first).to_contain_text(", pruned")
    expect(page.locator(".candidate.best")).not_to_contain_text(", pruned")
    fill(page, prune="")


def check_an_error(page: Page) -> None:
    fill(page, user_template="{nobody}")
    say(page, "Hello")
    expect(page.locator("#error")).to_contain_text("{nobody}")
    expect(page.locator("#user_template-fault")).to_contain_text("{nobody}")
    fill(page, user_template=r"You: {message}\n")
    page.click("#retry")
    expect(page.locator("#model-input")).to_contain_text("You: Hello")
    expect(page.locator("#error")).to_be_hidden()


def check_streaming_and_stop(page: Page) -> None:
    """Stop is pressed by the page's first sight of text, so that speed plays no part."""
    page.click("#clear")
    fill(page, best_of="32", max_output_tokens="300", stopping_words="")
    page.evaluate("""() => {
        const list = document.getElementById("candidates");
        const observer = new MutationObserver(() => {
            window.seen = list.textContent;
            if (!list.querySelector(".text")?.textContent) return;
            observer.disconnect();
            document.getElementById("stop").click();
        });
        observer.observe(list, { childList: true, subtree: true });
    }""")
    say(page, "Tell me everything.")
    assert "writing…" in page.evaluate("() => window.seen")
    expect(page.locator("#verdict")).to_have_text("Stopped.")
    expect(page.locator("#chat li")).to_have_count(2)


def check_bad_values(page: Page) -> None:
    start_afresh(page)
    for name, value, message in [
        ("top_p", "1.5", "Enter a number from 0 to 1."),
        ("best_of", "2.5", "Enter a whole number from 1 to 128."),
        ("temperature", "warm", "Enter a number, 0 or more."),
        ("top_k", "99999999999", "That is too large."),
        ("seed", "9" * 20, "That has too many digits."),
        ("prune", "16", "Enter pairs of tokens:keep, such as 16:4 32:2."),
    ]:
        fill(page, **{name: value})
        expect(page.locator(f"#{name}-fault")).to_have_text(message)
        say(page, "Kept")
        expect(page.locator(f"[name={name}]")).to_be_focused()
        expect(page.locator("#message")).to_have_value("Kept")
        fill(page, **{name: ""})
    fill(page, seed="007", temperature="0,5")
    say(page, "Hello")
    expect(page.locator("#seed")).to_have_text("7")
    # Only the server knows what is wrong with this one.
    fill(page, max_output_tokens="1000000")
    retry(page)
    expect(page.locator("#max_output_tokens-fault")).to_contain_text("context")


def check_versions_and_seeds(page: Page) -> None:
    start_afresh(page)
    say(page, "Hello")
    first = last_message(page)
    assert retry(page) != first
    expect(page.locator("#page")).to_have_text("2 of 2")
    page.click("#earlier")
    assert last_message(page) == first
    assert (page.locator(".best .text").text_content() or "").strip() == first
    page.click("#keep-seed")
    assert retry(page) == first


def check_samplers_and_truncation(page: Page) -> None:
    start_afresh(page)
    fill(page, seed="7", dry_multiplier="0.8", xtc_probability="0.5", top_n_sigma="3")
    say(page, "Hello")
    letter = next(c for c in last_message(page) if c.isascii() and c.isalpha())
    fill(page, banned_strings=letter)
    assert letter.lower() not in retry(page).lower()
    expect(page.locator("#chat .bot").last).to_contain_text("Cut off before its end.")
    expect(page.locator("#truncation")).to_be_hidden()
    fill(page, max_input_tokens="20")
    retry(page)
    expect(page.locator("#truncation")).to_contain_text("input was too long")


def check_that_work_is_kept(page: Page) -> None:
    start_afresh(page)
    fill(page, greeting="Ahoy!", memory="A diver.", temperature="0.6")
    page.fill("#message", "Hello")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#seed")).to_be_visible()
    expect(page.locator("#model-input")).to_contain_text("Ahoy!")
    messages = page.locator("#chat .text")
    before = messages.all_text_contents()
    assert before[:2] == ["Ahoy!", "Hello"], before
    page.fill("#message", "A draft")

    page.reload()
    assert API_KEY not in page.evaluate("() => JSON.stringify({...localStorage})")
    sign_in(page)
    assert messages.all_text_contents() == before
    expect(page.locator(".candidate")).to_have_count(2)
    expect(page.locator("#message")).to_have_value("A draft")
    expect(field(page, "memory")).to_have_value("A diver.")
    expect(field(page, "temperature")).to_have_value("0.6")

    page.click("#clear")
    assert messages.all_text_contents() == ["Ahoy!"]
    page.click("#restore")
    assert messages.all_text_contents() == before


def check_a_phone(page: Page) -> None:
    start_afresh(page)
    fill(page, best_of="16")
    page.set_viewport_size(PHONE)
    for message in ["One", "Two", "Three", "Four"]:
        say(page, message)
    expect(page.locator("#chat .text").last).to_be_in_viewport()
    expect(page.locator("#send")).to_be_in_viewport(ratio=1)
    size = "() => [document.body.scrollWidth, document.documentElement.scrollHeight]"
    assert page.evaluate(size) == [PHONE["width"], PHONE["height"]]
    page.click("#tabs [value=candidates]")
    expect(page.locator(".best")).to_be_in_viewport()
    page.click("#tabs [value=chat]")
    page.set_viewport_size(DESKTOP)


def run_curl(line: str) -> str:
    environment = {**os.environ, "BORA_API_KEY": API_KEY, "no_proxy": "127.0.0.1"}
    output = subprocess.check_output(["sh", "-c", f"{line} -sS"], env=environment)
    return str(json.loads(output)["model_output"].strip())


def export(page: Page, config: Path) -> None:
    start_afresh(page)
    fill(page, best_of="1", temperature="0.9", dry_multiplier="0.8", stopping_words="")
    fill(page, user_template=r"> {message}\n", memory="""It's "seed": "1", $HOME""")
    say(page, "What's `up`?")
    page.click("#use")
    expect(page.locator("#repeats")).to_contain_text("the last reply again")
    assert run_curl(page.locator("#curl").text_content() or "") == last_message(page)
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(config)
    page.keyboard.press("Escape")


def check_an_absent_server(page: Page) -> None:
    page.fill("#message", "Anyone there?")
    page.press("#message", "Enter")
    expect(page.locator("#error")).to_contain_text("it is unreachable")
    assert last_message(page) == "Anyone there?"
    # The test checkpoint loads too quickly to be caught at it.
    loading = {"error": "the model is still loading"}
    page.route("**/info*", lambda route: route.fulfill(status=503, json=loading))
    expect(page.locator("#error")).to_contain_text("still loading")
    page.unroute("**/info*")


def check_recovery(page: Page) -> None:
    expect(page.locator("#seed")).to_be_visible()
    expect(page.locator("#error")).to_be_hidden()
    expect(page.locator("#chat .user .text").last).to_have_text("Anyone there?")


def check_the_exported_config(page: Page) -> None:
    """The server's settings alone now give what the typed ones gave."""
    page.click("#keep-seed")
    typed, seed = retry(page), field(page, "seed").input_value()
    page.click("#defaults")
    expect(field(page, "best_of")).to_have_value("")
    expect(field(page, "best_of")).to_have_attribute("placeholder", "1")
    expect(field(page, "stopping_words")).to_have_value("")
    fill(page, seed=seed)
    assert retry(page) == typed
    expect(page.locator(".candidate")).to_have_count(1)


def check_an_adapter(page: Page) -> None:
    base = retry(page)
    field(page, "model").select_option("pirate")
    expect(page.locator("#served")).to_contain_text("pirate")
    assert retry(page) != base


def check_scorers(page: Page) -> None:
    start_afresh(page)
    fill(page, best_of="4", seed="7")
    say(page, "Hello")
    values = page.locator(".candidate.best .values span")
    expect(values).to_have_text([re.compile(f"^{n} -?\\d") for n in ("fun", "safe")])
    expect(page.locator("#verdict")).to_contain_text("weighted sum")


def check_bans(page: Page) -> None:
    """The server bans the letter e."""
    expect(field(page, "banned_strings")).to_have_value("")
    for typed in ["a", ""]:
        fill(page, banned_strings=typed)
        assert not {"e", typed} & set(retry(page).lower())
    fill(page, banned_strings="zzz")
    for dropped, exported in [(False, ["e", "zzz"]), (True, ["zzz"])]:
        field(page, "clear_banned_strings").set_checked(dropped)
        assert ("e" in retry(page)) == dropped
        page.click("#use")
        config = json.loads(page.locator("#config").text_content() or "")
        assert config["generation_params"]["banned_strings"] == exported
        assert "clear_banned_strings" not in config["generation_params"]
        line = page.locator("#curl").text_content() or ""
        assert run_curl(line) == last_message(page)
        page.keyboard.press("Escape")


def check_a_floor_that_none_passes(page: Page) -> None:
    assert retry(page) == ""
    expect(page.locator(".candidate.filtered .under")).to_have_count(4)
    expect(page.locator(".under").first).to_contain_text("under its floor of 1000")
    expect(page.locator(".candidate.best")).to_have_count(0)
    expect(page.locator("#chat .bot").last).to_contain_text("Withheld")
    say(page, "Again")
    expect(page.locator("#model-input")).to_contain_text("Hello\nTraveller: Again")


def scoring(model: str, path: Path, floor: int) -> str:
    """Writes a config with a ban and two scorers, and returns its flag."""
    fixtures = Path(model).resolve().parent / "fixtures"
    scorers = [
        {"name": "fun", "model": f"{fixtures}/mistral-classifier"},
        {"name": "safe", "model": f"{fixtures}/gpt2-classifier", "min": floor},
    ]
    params = {"banned_strings": ["e"]}
    path.write_text(json.dumps({"scorers": scorers, "generation_params": params}))
    return f"--config={path}"


def check_everything(page: Page, server: Server, model: str, scratch: Path) -> None:
    with server.running("--name=./my model"):
        page.goto(server.url)
        sign_in(page)
        check_a_reply(page)
        check_pruning(page)
        check_an_error(page)
        check_streaming_and_stop(page)
        check_bad_values(page)
        check_versions_and_seeds(page)
        check_samplers_and_truncation(page)
        check_that_work_is_kept(page)
        check_a_phone(page)
        export(page, scratch / "config.json")
    check_an_absent_server(page)
    write_adapter(scratch / "pirate", model)
    flags = [
        f"--config={scratch}/config.json",
        f"--lora-modules=pirate={scratch}/pirate",
    ]
    with server.running(*flags):
        check_recovery(page)
        check_the_exported_config(page)
        check_an_adapter(page)
        field(page, "model").select_option("")
    with server.running(scoring(model, scratch / "scorers.json", -1000)):
        page.reload()
        sign_in(page)
        check_scorers(page)
        check_bans(page)
    with server.running(scoring(model, scratch / "floor.json", 1000)):
        page.reload()
        sign_in(page)
        check_a_floor_that_none_passes(page)


def take_screenshot(page: Page, path: str) -> None:
    fill(page, seed="7", temperature="0.8", min_p="0.05", max_output_tokens="40")
    say(page, "My boat lost its sail in the storm. May I stay the night?")
    say(page, "Thank you. What do you like most about living here?")
    page.screenshot(path=path)


def main(binary: str, model: str, picture: str | None = None) -> None:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install Chromium, or set CHROMIUM"
    expect.set_options(timeout=180_000)
    server = Server(binary, model)
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-quic"]
        )
        page = browser.new_page(viewport=DESKTOP)
        faults: list[str] = []
        requested: list[str] = []
        logged: list[str] = []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("pageerror", print)
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: logged.append(message.text))
        if picture:
            with server.running(f"--name={Path(model).name}"):
                page.goto(server.url)
                sign_in(page)
                take_screenshot(page, picture)
        else:
            check_everything(page, server, model, Path(scratch))
        faults += [url for url in requested if not url.startswith(server.url)]
        faults += [line for line in logged if "Content Security Policy" in line]
        assert not faults, faults
    print("The playground works.")


if __name__ == "__main__":
    main(*sys.argv[1:])
