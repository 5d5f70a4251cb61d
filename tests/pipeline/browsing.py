"""Looks at both UIs as a person would, from the addresses that the commands print."""

import shutil
from contextlib import contextmanager

from pipeline.harness import need
from playwright.sync_api import expect, sync_playwright

_OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@contextmanager
def new_page(login, width=1400, height=850):
    """In a browser that has never been used. When that asks for a password, the whole `login` is pasted."""
    chromium = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        page = browser.new_page(
            viewport={"width": width, "height": height}, http_credentials={"username": "", "password": login}
        )
        page.set_default_timeout(120_000)
        yield page


def open_mlflow(page, url):
    """On a first visit, MLflow's assistant takes a quarter of the window."""
    page.goto(url)
    page.get_by_role("button", name="Close", exact=True).last.click()


def find_the_promotion(printed, login, name, flow_run_id, version, screenshots):
    with new_page(login) as page:
        page.goto(printed["Prefect"])
        page.locator("input[type=password]").fill(login)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Runs", exact=True).first.click()
        page.goto(f"{printed['Prefect']}/v2/runs/flow-run/{flow_run_id}")
        for text in (f"retrain {name}", "Promoted"):
            expect(page.get_by_text(text, exact=True).first).to_be_visible()
        expect(page.locator("canvas").first).to_be_visible()  # the task graph
        page.get_by_role("tab", name="Task Runs").click()
        expect(page.get_by_text("judge", exact=True).first).to_be_visible()
        page.get_by_role("tab", name="Artifacts").click()
        expect(page.get_by_text(f"Promoted: version {version} of {name}").first).to_be_visible()
        page.screenshot(path=screenshots / "prefect.png")

        open_mlflow(page, printed["MLflow"])
        expect(page.get_by_role("link", name="seed 1").first).to_be_visible()
        page.get_by_role("link", name="Model registry").click()
        page.get_by_role("dialog").get_by_role("button", name="Close").click()
        page.get_by_role("row").get_by_role("link", name=name).first.click()
        row = page.get_by_role("row").filter(has=page.get_by_role("link", name=f"Version {version}", exact=True))
        for text in ("@ champion", "verdict: promoted"):
            expect(row).to_contain_text(text)
        page.screenshot(path=screenshots / "mlflow.png")


def read_the_evidence(url, login):
    """The text of a page of evidence, and the cells of its tables by their row's first."""
    with new_page(login) as page:
        open_mlflow(page, url)
        shown = page.frame_locator("iframe").locator("body")
        expect(shown.get_by_role("heading", name="Worst episodes")).to_be_visible()
        rows = [row.locator("th, td").all_inner_texts() for row in shown.get_by_role("row").all()]
        return shown.inner_text(), {first: cells for first, *cells in reversed(rows)}
