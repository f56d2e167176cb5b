"""Drive the playground of a real `bora serve` in headless Chromium.

playground.py BINARY MODEL                 check it
playground.py BINARY MODEL PICTURE.png     chat a little and take a screenshot
"""

import json
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import shared
from browser import (
    API_KEY,
    MARKUP,
    await_reply,
    chromium,
    open_chat,
    reload,
    said,
    say,
    send,
    visit,
    visitor,
)
from playwright.sync_api import Browser, Locator, Page, expect

# What the first release left in a browser, by key.
RELEASED_STORAGE = Path(__file__).with_name("playground-storage-v1.json")
THINKING_TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant] <think>{% endif %}"
)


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
    def running(self, *flags: str) -> Iterator[subprocess.Popen[str]]:
        environment = {**os.environ, "BORA_API_KEY": API_KEY}
        command = [*self.command, "--log-level=warn", *flags]
        with subprocess.Popen(command, env=environment, text=True) as process:
            try:
                while True:
                    assert process.poll() is None, "the server has exited"
                    with socket.socket() as client:
                        if client.connect_ex(self.address) == 0:
                            break
                    time.sleep(0.1)
                yield process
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
    return said(page)[-1]


def retry(page: Page) -> str:
    page.click("#retry")
    await_reply(page)
    return last_message(page)


def start_afresh(page: Page) -> None:
    page.click("#defaults")
    page.click("#clear")
    fill(page, best_of="2", max_output_tokens="12", min_output_tokens="12")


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
    expect(page.locator("#error")).to_be_hidden()
    page.click("#retry")
    expect(page.locator("#model-input")).to_contain_text("You: Hello")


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
    expect(page.locator("#unanswered")).to_be_visible()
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
    fill(page, max_input_tokens="200", memory="A very long memory. " * 100)
    retry(page)
    expect(page.locator("#truncation")).to_contain_text("all or part of the memory.")
    fill(page, max_input_tokens="20")
    retry(page)
    both = re.compile(r"the memory, the prompt, and \d messages?")
    expect(page.locator("#truncation")).to_contain_text(both)


def check_the_servers_settings(page: Page) -> None:
    """It has one candidate and no stopping word, where the page suggests otherwise."""
    fill(page, temperature="0.6")
    page.dblclick("#defaults")
    page.click("#undo")
    expect(field(page, "temperature")).to_have_value("0.6")
    page.click("#defaults")
    reload(page)
    expect(field(page, "stopping_words")).to_have_value("")
    retry(page)
    expect(page.locator(".candidate")).to_have_count(1)


def check_an_export_that_would_not_start(page: Page) -> None:
    for name, value in [("top_p", "0"), ("prune", "4:2 2:1"), ("bot_template", "{x}")]:
        start_afresh(page)
        fill(page, **{name: value})
        page.click("#use")
        expect(field(page, name)).to_be_focused()
        expect(page.locator(f"#{name}-fault")).not_to_be_empty()
        expect(page.locator("#export")).to_be_hidden()


def check_an_export_that_is_cut_off(page: Page) -> None:
    start_afresh(page)
    for path in "config", "info*":
        page.route(f"**/playground/{path}", lambda route: route.abort())
    page.click("#use")
    expect(page.locator("#trouble")).to_contain_text("cannot be reached")
    page.unroute_all()
    expect(page.locator("[role=alert]:visible")).to_have_count(0)


def check_what_the_release_stored(page: Page, url: str) -> None:
    stored = json.loads(RELEASED_STORAGE.read_text())
    page.goto(f"{url}health")
    for key, value in stored.items():
        page.evaluate(
            "entry => localStorage.setItem(...entry)", [key, json.dumps(value)]
        )
    chat, draft, typed = stored.values()
    visit(page, url)
    reload(page)
    expect(page.locator("#message")).to_have_value(draft)
    for name, value in typed.items():
        expect(field(page, name)).to_have_value(value)
    for messages in chat["cleared"], chat["messages"]:
        texts = [m["versions"][m["shown"]]["text"] for m in messages]
        open_chat(page, texts[0])
        assert said(page) == [typed["greeting"], *texts]
    expect(page.locator("#chat-list li")).to_have_count(2)
    for version in chat["messages"][-1]["versions"]:
        assert last_message(page) == version["text"]
        expect(page.locator("#seed")).to_have_text(version["seed"])
        texts = [candidate["text"] for candidate in version["reply"]["candidates"]]
        assert page.locator(".candidate .text").all_text_contents() == texts
        page.press("#later", "Enter")
    retry(page)
    expect(page.locator("#page")).to_have_text("3 of 3")


def check_a_thought(page: Page) -> None:
    """The server's chat template opens one."""
    start_afresh(page)
    field(page, "as_chat").check()
    fill(page, seed="7", thinking_token_budget="4")
    fill(page, max_output_tokens="", min_output_tokens="30")
    say(page, "Hello")
    page.click("#use")
    message = run_curl(page)["choices"][0]["message"]
    thought, answer = message["reasoning"].strip(), message["content"].strip()
    assert thought and answer and last_message(page) == answer, message
    expect(page.locator("#chat .thought p")).to_have_text(thought)
    expect(page.locator(".best .thought p")).to_have_text(thought)
    page.keyboard.press("Escape")
    field(page, "as_chat").uncheck()


def run_curl(page: Page) -> Any:
    # Until the server has passed the settings, the closed dialog holds the last export.
    expect(page.locator("#export")).to_be_visible()
    line = page.locator("#curl").text_content()
    environment = {**os.environ, "BORA_API_KEY": API_KEY, "no_proxy": "127.0.0.1"}
    return json.loads(
        subprocess.check_output(["sh", "-c", f"{line} -sS"], env=environment)
    )


def export(page: Page, config: Path) -> None:
    start_afresh(page)
    fill(page, best_of="1", temperature="0.9", dry_multiplier="0.8", stopping_words="")
    fill(page, user_template=r"> {message}\n", memory="""It's "seed": "1", $HOME""")
    say(page, "What's `up`?")
    page.click("#use")
    expect(page.locator("#repeats")).to_contain_text("the last reply again")
    assert run_curl(page)["model_output"].strip() == last_message(page)
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(config)
    page.keyboard.press("Escape")


def check_an_absent_server(page: Page) -> None:
    send(page, "Anyone there?")
    expect(page.locator("#trouble")).to_contain_text("cannot be reached")
    expect(page.locator(".waiting")).to_contain_text("Your message is kept")
    # The test checkpoint loads too quickly to be caught at it.
    loading = {"error": "the model is still loading"}
    page.route("**/info*", lambda route: route.fulfill(status=503, json=loading))
    expect(page.locator("#trouble")).to_contain_text("still loading")
    page.unroute("**/info*")


def check_recovery(page: Page) -> None:
    expect(page.locator("#seed")).to_be_visible()
    expect(page.locator("[role=alert]:visible")).to_have_count(0)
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
        expect(page.locator("#export")).to_be_visible()
        config = json.loads(page.locator("#config").text_content() or "")
        assert config["generation_params"]["banned_strings"] == exported
        assert "clear_banned_strings" not in config["generation_params"]
        assert run_curl(page)["model_output"].strip() == last_message(page)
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


def check_everything(
    browser: Browser, page: Page, server: Server, model: str, scratch: Path
) -> None:
    template = scratch / "thinking.jinja"
    template.write_text(THINKING_TEMPLATE)
    with server.running("--name=./my model", f"--chat-template={template}") as process:
        site = shared.Site(server.url, process, "**/playground/chat", lambda _: None)
        shared.check_all(browser, site)
        with visitor(browser, server.url) as returning:
            check_what_the_release_stored(returning, server.url)
        visit(page, server.url)
        check_a_reply(page)
        check_pruning(page)
        check_an_error(page)
        check_streaming_and_stop(page)
        check_bad_values(page)
        check_versions_and_seeds(page)
        check_samplers_and_truncation(page)
        check_the_servers_settings(page)
        check_a_thought(page)
        check_an_export_that_would_not_start(page)
        check_an_export_that_is_cut_off(page)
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
        reload(page)
        check_scorers(page)
        check_bans(page)
    with server.running(scoring(model, scratch / "floor.json", 1000)):
        reload(page)
        check_a_floor_that_none_passes(page)


def take_screenshot(page: Page, path: str) -> None:
    fill(page, seed="7", temperature="0.8", min_p="0.05", max_output_tokens="40")
    say(page, "My boat lost its sail in the storm. May I stay the night?")
    say(page, "Thank you. What do you like most about living here?")
    page.screenshot(path=path)


def main(binary: str, model: str, picture: str | None = None) -> None:
    server = Server(binary, model)
    with (
        tempfile.TemporaryDirectory() as scratch,
        chromium() as browser,
        visitor(browser, server.url) as page,
    ):
        if picture:
            with server.running(f"--name={Path(model).name}"):
                take_screenshot(visit(page, server.url), picture)
        else:
            check_everything(browser, page, server, model, Path(scratch))
    print("The playground works.")


if __name__ == "__main__":
    main(*sys.argv[1:])
