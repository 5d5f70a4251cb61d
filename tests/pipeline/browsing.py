"""Looks for a retraining in both UIs as a person would, from the addresses that `rlcore status` prints."""

from playwright.sync_api import expect, sync_playwright

_OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


def find_the_promotion(chromium, printed, login, name, flow_run_id, version, screenshots):
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        page = browser.new_page(viewport={"width": 1400, "height": 850})
        page.set_default_timeout(120_000)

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

        page.goto(printed["MLflow"])
        page.get_by_role("link", name=name).first.click()
        expect(page.get_by_text("ppo seed 1").first).to_be_visible()
        page.goto(printed["MLflow"].replace("#/experiments", f"#/models/{name}/versions/{version}"))
        for text in ("@ champion", "promoted"):
            expect(page.get_by_text(text, exact=True).first).to_be_attached()
        page.screenshot(path=screenshots / "mlflow.png")
