import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from playwright.sync_api import sync_playwright
from support.tiny import stripes, train_tiny

import nmcil

NAMES = ["../x", "<b>bold</b>", "[red]", "=1+1", '"><img src=x onerror=alert(1)>', "$\\frac$ 猫"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("runs"), stripes(range(6)) | {"class_names": np.array(NAMES)}
    spiking = train_tiny(folder / "<i>$a$", data, tasks=2)
    return spiking, train_tiny(folder / "twin", data, tasks=2, method="er", neuron="relu", time_steps=1)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def opened(browser, *runs, out):
    """The report's page, once it has loaded without a request or an error and fits both widths."""
    address, requests, errors = Path(nmcil.report(*runs, out=out)["path"]).as_uri(), [], []
    page = browser.new_page()
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: errors.append(what))
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert not errors
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for width in (400, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
    return page


def test_the_page_is_whole_offline_and_names_stay_text(browser, runs, tmp_path):
    page = opened(browser, *runs, out=tmp_path)
    assert page.locator(".confusion thead bdi").all_inner_texts() == NAMES * 2
    assert page.locator("h2").all_inner_texts() == [run.path.name for run in runs]
    assert page.locator("b, script").count() == 0
    assert page.locator("td.passed").count() == 5 + 1
    matrix = page.locator(".forgetting").first.locator("td:not(.name)").all_inner_texts()
    assert matrix == [f"{value:.1f}" for row in runs[0].metrics["accuracy_matrix"] for value in row]
    cores = nmcil.profile(runs[0], targets=["loihi"])["targets"]["loihi"]["cores"]
    assert (page.locator(".cores i:not(.free)").count(), page.locator(".cores i").count()) == (cores, 128)


@pytest.mark.parametrize("kind", ["photos", "sounds", "events"])
def test_the_page_shows_where_a_run_is_wrong(browser, tmp_path, kind):
    random, labels = np.random.default_rng(0), np.arange(60) % 3  # noise, so that there are mistakes
    data = {"x_train": random.integers(256, size=(60, 12, 12, 3), dtype=np.uint8), "y_train": labels}
    if kind == "events":
        data["x_train"] = np.uint8(random.random((60, 4, 2, 8, 8)) < 0.3)
    if kind == "sounds":
        data = tmp_path / "clips"
        for index, label in enumerate(labels):
            (data / f"word{label}").mkdir(parents=True, exist_ok=True)
            soundfile.write(data / f"word{label}" / f"{index}.wav", random.uniform(-0.5, 0.5, 2400), 8000)
    run = nmcil.train(data=data, out=tmp_path / "run", backbone="mlp", tasks=1, epochs=2, quiet=True)
    page, measured = opened(browser, run, out=tmp_path), nmcil.evaluate(run)
    assert page.locator("h3").all_inner_texts()[:2] == ["Is it good enough?", "Where is it wrong?"]
    assert page.locator(".tile strong").first.inner_text() == f"{measured['accuracy']:.1f}%"
    cells = [int(text or 0) for text in page.locator(".confusion td").all_inner_texts()]
    assert cells == np.ravel(measured["confusion_matrix"]).tolist()
    assert page.locator(".mistakes img").count() == len(measured["mistakes"]) > 0
    assert page.locator("img[alt='Training loss']").count() == 1


def test_a_report_replaces_only_a_report(runs, tmp_path):
    page = tmp_path / "page.html"
    page.write_text("mine")
    with pytest.raises(nmcil.InputError, match="not a report"):
        nmcil.report(runs[1], out=page)
    assert page.read_text() == "mine"
    assert nmcil.report(runs[1], out=tmp_path) == nmcil.report(runs[1], out=tmp_path)


def test_an_edited_run_has_a_report(runs, tmp_path):
    run = nmcil.forget(shutil.copytree(runs[1].path, tmp_path / "edited"), NAMES[0])
    assert None in run.metrics["accuracy_matrix"][-1]
    assert "nothing, and forgot ../x" in Path(nmcil.report(run)["path"]).read_text()
