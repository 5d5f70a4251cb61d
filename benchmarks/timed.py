"""Times one job in rlcore, in a process of its own so that nothing is compiled yet."""

import json
import sys

from benchmarks.jobs import JOBS
from rlcore import Trainer, evaluate


def main(name: str, driver: str, seed: int) -> None:
    job = JOBS[name]
    environment = {"id": job.environment, "count": job.copies}
    with Trainer(environment, job.agent, job.steps, seed, device="cpu", driver=driver, **job.agent_settings) as trainer:
        trainer.run(on_progress=lambda progress: None)
        score = evaluate(trainer.policy(), job.environment, episodes=20).mean
        print(json.dumps({"seconds": trainer.train_seconds, "gradient_steps": trainer.gradient_steps, "return": score}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
