"""Exports the compiled training steps of PPO, DQN and XQC, with their inputs and their results on this CPU.

    python -m benchmarks.export_steps FOLDER [JOB ...]

Each job gets a subfolder with its XLA program in StableHLO. `run_steps.py`, which is copied beside them, runs those on
any device, and needs JAX but neither TensorFlow nor rlcore. The program is the compiled driver's whole loop: acting,
the environment, the replay buffer and the update. Its inputs are a run's state just after learning has begun.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.jobs import JOBS
from rlcore import Trainer
from rlcore.policy.arrays import Arrays, prefixed
from rlcore.training.updates import MAX_ROLLOUTS

_WIDE = JOBS["ppo-4096"]
EXPORTS: dict[str, dict[str, Any]] = {
    "ppo": {"environment": "CartPole-v1", "agent": "ppo"},
    "ppo-4096": {"environment": {"id": _WIDE.environment, "count": _WIDE.copies}, "agent": "ppo"}
    | {"steps": _WIDE.steps, **_WIDE.agent_settings},
    "dqn": {"environment": "CartPole-v1", "agent": "dqn"},
    "xqc": {"environment": "Pendulum-v1", "agent": "xqc"},
}


def export(name: str, folder: Path) -> None:
    with Trainer(**EXPORTS[name], device="cpu", driver="compiled") as trainer:
        core = trainer._core
        trainer.run((core.schedules.warm_up_rollouts + 1) * core.schedules.rollout_size)
        state, episode = core.collector.split(core.state)
        hyper, counters = core.schedules.upcoming(MAX_ROLLOUTS), np.array([core._key, core.counters.rollouts, 1])
        arguments, loop = (state, episode, core.memory, hyper, counters), core._fused.run
        program = loop.traced.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
        inputs = _in_order(state, episode, prefixed(replay=core.memory)) | {"hyper": hyper, "counters": counters}
        state, episode, metrics = loop(*arguments)
        # Variables are arguments of the program, and their new values follow its results.
        results = _in_order(state, episode, {"metrics": metrics}, prefixed(replay=core.memory))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "program.mlir").write_text(program)
    np.savez_compressed(folder / "inputs.npz", **inputs)
    np.savez_compressed(folder / "results.npz", **results)
    (folder / "job.json").write_text(json.dumps({"rollout_size": core.schedules.rollout_size}))


def _in_order(*groups: Arrays) -> dict[str, np.ndarray]:
    """TensorFlow flattens each mapping in the order of its names."""
    return {name: group[name].numpy() for group in groups for name in sorted(group)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(EXPORTS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(EXPORTS):
        parser.error(f"no such job: {', '.join(unknown)}")
    for name in arguments.jobs or EXPORTS:
        export(name, arguments.folder / name)
    shutil.copy(Path(__file__).with_name("run_steps.py"), arguments.folder)


if __name__ == "__main__":
    main()
