"""What makes a run readable in MLflow: its group, its name and its note."""

import json
from dataclasses import asdict

from mlflow.entities import RunTag

from flows.experiment import Experiment
from flows.groups import group_of
from flows.tracking import view
from flows.tracking.store import Store, store_lock
from flows.wording import escaped

GROUP_TAG = view.GROUP_TAG
GROUP_DETAILS_TAG = "mlflow.rlcore.group"
"""A `Group` as JSON. The UI hides tags that begin with `mlflow.`."""
TRIAL_TAG = "trial"
_DIGEST_TAG = "mlflow.rlcore.group_digest"
_NOTE_TAG = "mlflow.note.content"
_MOST_CHANGES = 25


def label_run(store: Store, run_id: str, experiment: Experiment) -> None:
    """A resumed run with a larger budget moves to another group. A name or note that the user has edited stays."""
    client, group, seed = store.client, group_of(experiment), experiment.training.seed
    run = client.get_run(run_id)
    tags, experiments = run.data.tags, [run.info.experiment_id]
    if tags.get(_DIGEST_TAG) == group.digest:
        return
    changes = dict(list(group.changes.items())[:_MOST_CHANGES])
    with store_lock():
        others = f"tags.`{_DIGEST_TAG}` != '{group.digest}' and attributes.run_id != '{run_id}'"
        name = tags.get(TRIAL_TAG, group.name)
        if namesakes := client.search_runs(experiments, f"tags.`{_DIGEST_TAG}` = '{group.digest}'", max_results=1):
            name = name if TRIAL_TAG in tags else namesakes[0].data.tags.get(GROUP_TAG, name)
        elif client.search_runs(experiments, f"{others} and tags.{GROUP_TAG} LIKE '{_pattern(name)}'", max_results=1):
            name = f"{name} #{group.digest[:4]}"
        details = json.dumps(asdict(group) | {"name": name, "changes": changes}, ensure_ascii=False)
        new = {GROUP_TAG: name, GROUP_DETAILS_TAG: details, _DIGEST_TAG: group.digest}
        if GROUP_TAG not in tags or run.info.run_name == f"{tags[GROUP_TAG]} seed {seed}":
            new["mlflow.runName"] = f"{name} seed {seed}"
        if _NOTE_TAG not in tags:
            listed = ", ".join(f"{key} = {value}" for key, value in changes.items() if key != "agent.type")
            new[_NOTE_TAG] = (
                f"**{escaped(experiment.agent.type)}** on {escaped(group.environment)}, seed {seed}. "
                f"Changed from the preset: {escaped(listed) or 'nothing'}.\n\n"
                "`score/return` is the best policy's mean on fresh episodes. Compare groups of seeds, not single runs."
            )
        client.log_batch(run_id, tags=[RunTag(key, value) for key, value in new.items()])
        neighbours = [
            client.search_runs(experiments, wanted, max_results=1)
            for wanted in (others, f"{others} and params.`agent.type` LIKE '{_pattern(experiment.agent.type)}'")
        ]
        view.show(store, run.info.experiment_id, [view.differing(run, found[0]) for found in neighbours if found])


def _pattern(value: str) -> str:
    """MLflow's filters have no escapes, so what could end the string matches any character."""
    return "".join(letter if letter.isalnum() or letter in " =.,-+[]" else "_" for letter in value)
