"""A Prefect flow of your own: prepare data, train, run your own check, and only then promote.

Run it in a folder that holds heating.py and weather.csv. docs/operations.md says how it finds rlcore's Prefect server.
"""

from pathlib import Path

import flows  # Before Prefect, whose telemetry it turns off.
from flows.train import train

# isort: split
import pandas as pd
from prefect import flow, task


@task
def prepare_data(year: int) -> str:
    """A file with that winter, and with the same one three degrees colder as the year 0."""
    weather = pd.read_csv("weather.csv").query("year == @year")
    colder = weather.assign(year=0, temperature=weather.temperature - 3)
    pd.concat([weather, colder]).to_csv(file := Path("prepared.csv").absolute(), index=False)
    return str(file)


@flow
def train_and_check(year: int = 2023, steps: int = 50_000, most_cold_hours: float = 4) -> bool:
    experiment = {
        "name": "checked heating",
        "environment": {"id": "heating.py:Heating", "kwargs": {"file": prepare_data(year), "year": year, "penalty": 4}},
        "metrics": {"cold_hours": "sum"},
        "agent": {"type": "ppo", "discount": 0.95, "learning_rate": 2e-3},
        "training": {"steps": steps},
    }
    model = train(experiment, promote=False).model_uri
    in_the_cold = flows.evaluate(model, overrides=["environment.kwargs.year=0"])
    if in_the_cold.metrics["cold_hours"] > most_cold_hours:
        return False
    return flows.promote(model, reason="it passed the check in a cold winter").promoted


if __name__ == "__main__":
    print("Promoted." if train_and_check() else "The champion is unchanged.")
