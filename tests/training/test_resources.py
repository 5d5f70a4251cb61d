"""Long runs and sweeps hold on to nothing, and compiled code never copies the replay buffer."""

import gc
import re
import sys
import weakref
from unittest import mock

import psutil
import pytest
from agents import AGENTS, DRIVERS, ROLLOUT, cases, make_probe, memory, program_of, traces

MEGABYTE = 2**20


def usage():
    """Resident bytes, and Python's blocks, which show a leak that is too small for those."""
    gc.collect()
    sys._clear_type_cache()  # It holds on to thousands of attribute names that nothing else needs.
    return psutil.Process().memory_info().rss, sys.getallocatedblocks()


def endless(agent, driver, **options):
    return make_probe("Endless", agent, driver, section={"max_episode_steps": 5}, **AGENTS[agent].brief, **options)


@cases(("host", None), extra=[("compiled", None)], where=lambda agent: not agent.is_variant)
def test_memory_stays_flat_over_ten_times_the_steps_and_over_many_agents(agent, driver, recurrent):
    def sweep(seeds):
        for seed in seeds:
            with endless(agent, driver, seed=seed) as trainer:
                trainer.run(2 * ROLLOUT)

    rollouts, agents = (200, 25) if AGENTS[agent].thorough else (100, 10)
    long = endless(agent, driver, steps=(rollouts + 10) * ROLLOUT)
    long.run(10 * ROLLOUT)
    sweep(range(3))
    resident, blocks = usage()
    long.run()
    after_steps = usage()
    sweep(range(agents))
    after_agents = usage()
    assert after_agents[0] - resident < 10 * MEGABYTE
    assert after_steps[1] - blocks < rollouts, "less than one for each rollout"
    assert after_agents[1] - after_steps[1] < agents * 20, "a few for each agent, and far from a whole trainer or graph"
    assert traces(long) == 1


def test_a_dropped_trainer_frees_its_replay_memory_though_its_program_is_kept():
    def train_and_drop():
        trainer = endless("dqn", "host", memory={"capacity": 2_000_000})
        trainer.run(2 * ROLLOUT)
        return [weakref.ref(variable) for variable in memory(trainer).values()]

    tracing = train_and_drop()
    resident, _ = usage()
    assert [variable() for variable in tracing] == [None] * 6
    gc.disable()  # a sweep cannot wait for the collector, which does not know how large a memory is
    try:
        for _ in range(8):
            assert [variable() is None for variable in train_and_drop()] == [True] * 6
        assert psutil.Process().memory_info().rss - resident < 250 * MEGABYTE, "each of the eight takes 68 MB"
    finally:
        gc.enable()


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("prioritized", [False, True])
def test_the_compiled_program_copies_no_part_of_the_memory(driver, prioritized):
    settings = {"capacity": 50_000, "prioritized": prioritized}
    trainer = make_probe("Probe", "dqn", driver, memory=settings, preprocessing=[{"type": "sequence", "length": 2}])
    rows = {variable.shape[0] for variable in memory(trainer).values() if variable.shape[0] > 1000}
    program = program_of(trainer)
    with mock.patch.object(program, "run", side_effect=InterruptedError) as run, pytest.raises(InterruptedError):
        trainer.run()
    text = program.run.traced.experimental_get_compiler_ir(*run.call_args.args)(stage="optimized_hlo")
    assert len(rows) == 1 + prioritized
    for count in rows:
        operations = re.findall(rf"= \w+\[(?:\d+,)*{count}[],]\S* ([\w-]+)\(", text)
        assert "parameter" in operations
        assert "copy" not in operations
