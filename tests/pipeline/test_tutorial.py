"""The tutorial's commands, in one shell, as they are written. Only the ports differ."""

import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from pipeline.browsing import read_the_evidence
from pipeline.harness import PATIENCE, eventually, free_port
from pipeline.operations import Prefect

ROOT = Path(__file__).parents[2]


def test_the_tutorial_leads_from_an_environment_to_a_served_champion_and_back(newcomer, tmp_path, tmp_path_factory):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL | re.MULTILINE)
    script = "".join(blocks).replace("5001", str(free_port())).removesuffix("rlcore down\n")
    shutil.copytree(ROOT / "examples", newcomer.project / "examples")
    env = newcomer.environ(RLCORE_PREFECT_PORT="0", RLCORE_MLFLOW_PORT="0", no_proxy="127.0.0.1")
    env["RLCORE_TEST_SEEN_COMMANDS"] = str(tmp_path_factory.mktemp("seen"))
    with (tmp_path / "printed").open("w+") as file:
        shell = psutil.Popen(["bash", "-e", "-c", script], cwd=newcomer.project, env=env, stdout=file)
        try:
            assert shell.wait(3 * PATIENCE) == 0
            prefect = Prefect(newcomer.run("status", "--json").json)
            (verdict,) = prefect.call("/artifacts/filter", {"artifacts": {"key": {"any_": ["verdict-heating"]}}})
            text, rows = read_the_evidence(re.search(r"\[Page of evidence]\((.*)\)", verdict["data"])[1], prefect.login)
        finally:
            for process in [*shell.children(), shell] if shell.is_running() else ():
                process.terminate()
            subprocess.run(["rlcore", "down"], env=env, check=True)
    printed = (tmp_path / "printed").read_text()

    assert len(re.findall(r"^Score .* on the test environment", printed, re.MULTILINE)) == 3
    assert re.search(r"\n policy minus it.*\n +its interval.*\n energy_kwh.*\n cold_hours", printed)
    assert re.search(r"Verdict +refused. It breaks a limit: cold_hours is 4", printed)
    assert re.search(r"Verdict: winner\. .* is the only group that keeps the limits", printed)
    assert re.search(r"monitor/heating +0 5 \* \* \* \(Europe/Paris\)", printed)
    assert '{"predictions": [0]}' in printed
    decisions = newcomer.run("history", "heating", "--json").json["decisions"]
    verdicts = [(each["verdict"], each["champion_version"]) for each in decisions]
    assert verdicts == [("refused", None), ("refused", None), ("first", 3), ("promoted", 6), ("rolled back", 3)]
    weak, cold, good, retrained, _ = decisions
    assert "does not clearly beat thermostat" in weak["why"]
    assert cold["challenger_return"] > good["challenger_return"] and (cold["limits_met"], good["limits_met"]) == (0, 1)

    assert "heating, version 6" in text and "has been rolled back" in text and "100 episodes of the test" in text
    columns = [each.splitlines()[0] for each in rows[""]]
    assert columns == ["This version", "The champion", "thermostat", "random", "constant"]
    gain = [float(each) for each in re.split(r"\n| to ", rows["This version's gain over it"][2])]
    thermostat = retrained["baselines"]["thermostat"]
    assert gain == pytest.approx([thermostat["difference"], *thermostat["difference_interval"]], rel=0.01)
    assert (rows["cold_hours"][0], rows["cold_hours"][-1]) == ("at most 2", "kept") and "weather.csv" in rows
    assert eventually(lambda: not newcomer.processes())
