"""Looks at the profiler's report in Chromium, on a phone and on a desktop.

python report.py BORA [SCREENSHOT_FOLDER]
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright


def write_report(bora: str, folder: Path) -> Path:
    """Plots crowded runs of one model: growing chats, live ones, and another system's means alone."""
    means = [
        {"batch_size": size, "throughput": size / mean, "latency_mean": mean}
        for size in (1, 10, 11, 12, 13, 14, 40)
        for mean in [1.2 + size / 6]
    ]
    full = {
        "latency_p50": 2,
        "latency_p90": 5,
        "prompt_tokens_mean": 987,
        "cache_hit_rate": 0.73,
    }
    chats = [row | full | {"full_window": row | full} for row in means]
    runs = [
        {
            "model": "chat",
            "label": "chat",
            "settings": {"turns": 9},
            "latencies": chats,
        },
        {"model": "chat", "label": "chat", "latencies": means},
        {
            "model": "chat",
            "settings": {"turns": 3, "think": 30},
            "latencies": [
                row | full | {"batch_size": 30 * row["batch_size"]} for row in means
            ],
        },
    ]
    (folder / "runs.json").write_text(json.dumps(runs))
    report = folder / "report.html"
    subprocess.run(
        [bora, "profile", "--report", report, folder / "runs.json"], check=True
    )
    return report


def check(page: Page) -> None:
    text = page.inner_text("body")
    assert "0.000" not in text and "–" in text, "a missing percentile is not marked"
    assert "window full" in text and "73%" in text, "the chats' results are missing"
    # 450 chats reach 3.7 s, and 450 / 33.7 = 13.35.
    assert "13.35\t450" in text, "the live chats' results are missing"
    assert len(set(page.locator("h2").all_inner_texts())) == 3, "runs share a name"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (
        "too wide"
    )
    boxes = [
        box for label in page.locator(".batch").all() if (box := label.bounding_box())
    ]
    assert len(boxes) >= 7 and min(box["height"] for box in boxes) >= 12, (
        "labels are tiny"
    )
    for a, b in itertools.combinations(boxes, 2):
        # A box has some 3 pixels of leading around its digits.
        apart = abs(a["y"] - b["y"]) >= a["height"] - 4
        assert (
            apart
            or a["x"] + a["width"] <= b["x"] + 1
            or b["x"] + b["width"] <= a["x"] + 1
        )


def check_published_figures(page: Page, bora: str, folder: Path) -> None:
    """These records have no throughput, and the third is the fastest by far."""
    report = folder / "published.html"
    records = "bench/testdata/published.json"
    subprocess.run([bora, "profile", "--report", report, records], check=True)
    page.goto(report.as_uri())
    reach = page.locator(".plot g").evaluate_all(
        "runs => runs.map(run => run.getBoundingClientRect().right)"
    )
    assert sorted(reach)[-2] < reach[2], reach
    # 15 clients at 5.192 s
    assert "15\t2.889" in page.inner_text("body")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = write_report(sys.argv[1], Path(folder))
        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium)
        for width in 360, 1200:
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.goto(report.as_uri())
            for screenshots in sys.argv[2:]:
                page.screenshot(
                    path=f"{screenshots}/report-{width}.png", full_page=True
                )
            check(page)
        check_published_figures(page, sys.argv[1], Path(folder))
    print("the report reads well at both widths")


if __name__ == "__main__":
    main()
