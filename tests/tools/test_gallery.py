"""`inspect --html`, in a real browser."""

import shutil
from dataclasses import replace

import pytest
from synthetic import SyntheticProducer, synthetic_plan

from iebench.benchmark.builder import Execution, build

HOSTILE = '<img src=x onerror="document.title=1">$name'


def test_the_page_shows_its_pictures_and_charts_and_asks_for_nothing(cli, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    plan = replace(synthetic_plan(preset="3diebench"), classes=["chair", "table", HOSTILE])
    build(plan, SyntheticProducer(preset="3diebench"), tmp_path / "dataset", Execution(workers=0))
    page_file = tmp_path / "page.html"
    cli("inspect", tmp_path / "dataset", "--html", page_file)
    requests, complaints = [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(page_file.as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [20] * 24 * 3
        assert page.locator("#latents .histogram").count() == 7
        rows = [row.split("\t")[:3] for row in page.locator("#classes tr").all_inner_texts()[1:]]
        assert rows == [[f"{name} ({label})", "6", "2"] for label, name in enumerate(plan.classes)]
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert [url for url in requests if not url.startswith("data:")] == [page_file.as_uri()] and not complaints
