"""Shows how training goes: a bar on a terminal, and a line for each round anywhere else."""

from rich import progress

from flows.cli.output import output
from flows.events import Evaluated, Event, GroupProgress, GroupResult, RetrainingResult, Started, TrainingResult
from flows.support.wording import number


class ProgressDisplay:
    """Receives a flow's events and shows them. Enter `bar` as a context manager to display it."""

    def __init__(self) -> None:
        self.started: Started | None = None
        self.result: TrainingResult | RetrainingResult | GroupResult | None = None
        self._speed = self._return = ""
        self.bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=None),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            console=output.console,
            disable=not output.console.is_terminal,
            refresh_per_second=4,
            transient=True,
        )
        self._task = self.bar.add_task("starting", total=None)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self.started = event
            verb = f"Resuming at step {event.steps:,}:" if event.steps else "Training"
            source = "from a log" if event.driver == "dataset" else f"{event.driver} driver"
            output.console.print(
                f"{verb} {event.name} with {event.agent} for {event.budget:,} steps "
                f"on {event.device} ({source}), run {event.run_id}"
            )
            if event.why_agent:
                output.console.print(event.why_agent)
            self.bar.update(self._task, description="compiling", total=event.budget, completed=event.steps)
        elif isinstance(event, TrainingResult | RetrainingResult | GroupResult):
            self.result = event
        elif isinstance(event, GroupProgress):
            if event.line:
                output.console.print(event.line)
            status = f"{int(event.done)}/{event.total} {event.unit}"
            self.bar.update(self._task, description=status, total=event.total, completed=event.done)
        elif isinstance(event, Evaluated):
            if self.bar.disable:
                result = "" if event.return_mean is None else f"  evaluation {number(event.return_mean)}"
                output.console.print(f"{self._status(event.steps)}{result}")
        else:
            if (speed := event.metrics.get("train/steps_per_second")) is not None:
                self._speed = f"  {speed:,.0f} steps/s"
            if (latest := event.metrics.get("train/return")) is not None:
                self._return = f"  return {number(latest)}"
            self.bar.update(self._task, description=self._status(event.steps), completed=event.steps)

    def _status(self, steps: int) -> str:
        budget = f"{self.started.budget:,}" if self.started else ""
        return f"{steps:>{len(budget)},}/{budget}{self._speed}{self._return}"
