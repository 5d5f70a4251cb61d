"""Times one job in rlcore. `benchmarks.speed` runs this in a new process, so that nothing is compiled yet.

python -m benchmarks.timed JOB DRIVER SEED DEVICE
"""

import json
import sys

from benchmarks.jobs import JOBS, Job
from rlcore import Trainer, evaluate


def trainer_for(job: Job, driver: str, seed: int, device: str) -> Trainer:
    environment = {"id": job.environment, "count": job.copies}
    return Trainer(environment, job.agent, job.steps, seed, device=device, driver=driver, **job.agent_settings)


def main(name: str, driver: str, seed: int, device: str) -> None:
    job = JOBS[name]
    with trainer_for(job, driver, seed, device) as trainer:
        trainer.run(on_progress=lambda progress: None)
        played = trainer.settings.environment.model_dump()
        score = evaluate(trainer.policy(), played, episodes=job.episodes).mean
        print(json.dumps({"seconds": trainer.train_seconds, "gradient_steps": trainer.gradient_steps, "return": score}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
