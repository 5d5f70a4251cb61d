"""The tutorial's commands, in one shell, as they are written. Only the ports differ."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import psutil
from pipeline.harness import PATIENCE, eventually, free_port

ROOT = Path(__file__).parents[2]


def test_the_tutorial_leads_from_an_environment_to_a_served_champion_and_back(newcomer, tmp_path, tmp_path_factory):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL | re.MULTILINE)
    script = "".join(blocks).replace("5001", str(free_port()))
    shutil.copytree(ROOT / "examples", newcomer.project / "examples")
    env = newcomer.environ(RLCORE_PREFECT_PORT="0", RLCORE_MLFLOW_PORT="0", no_proxy="127.0.0.1")
    env["RLCORE_TEST_SEEN_COMMANDS"] = str(tmp_path_factory.mktemp("seen"))
    with (tmp_path / "printed").open("w+") as file:
        shell = psutil.Popen(["bash", "-e", "-c", script], cwd=newcomer.project, env=env, stdout=file)
        try:
            assert shell.wait(3 * PATIENCE) == 0
        finally:
            for process in [*shell.children(), shell] if shell.is_running() else ():
                process.terminate()
            subprocess.run(["rlcore", "down"], env=env, check=True)
    printed = (tmp_path / "printed").read_text()

    assert re.search(r"Mask +action: observation", printed)
    assert re.search(r"Verdict: .*\. ppo (leads|beats the others)", printed)
    assert re.search(r"monitor/bakery +0 5 \* \* \* \(Europe/Paris\)", printed)
    assert json.loads(re.search(r'{"predictions.*?}}', printed)[0])["predictions"]["action"] == [2]
    first, promoted, back = newcomer.run("history", "bakery", "--json").json["decisions"]
    assert [each["verdict"] for each in (first, promoted, back)] == ["first", "promoted", "rolled back"]
    assert back["champion_version"] == first["champion_version"] != promoted["champion_version"]
    assert eventually(lambda: not newcomer.processes())
