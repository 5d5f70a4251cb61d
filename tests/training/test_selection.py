"""Which policy a run delivers, how it is scored, and how a later run starts from it."""

import environments
import pytest
from agents import ROLLOUT, differences, flat_state, make, make_probe, make_rich, reports
from environments import Paying

import rlcore


def test_the_best_policy_is_kept_and_the_later_one_wins_a_tie_across_a_resume(monkeypatch, tmp_path):
    trainer, params = make_probe("Paying"), []
    for wage, best in [(-2.0, 0), (0.0, 1), (-1.0, 1), (0.0, 3), (-1.0, 3)]:
        monkeypatch.undo()
        trainer.run(ROLLOUT)
        params.append(trainer.policy().params)
        monkeypatch.setattr(Paying, "wage", wage)
        assert trainer.evaluate().mean == 7 * wage
        monkeypatch.undo()
        trainer.save(tmp_path)
        trainer = rlcore.Trainer.load(tmp_path, Paying)
        assert trainer.best_steps == (best + 1) * ROLLOUT
        assert not differences(trainer.best_policy().params, params[best])
    assert trainer.best_return == 0
    assert differences(trainer.policy().params, params[3])


def test_training_selection_and_scoring_play_different_episodes(monkeypatch):
    trainer = make_probe("Paying", steps=10 * ROLLOUT)

    def seeds_of(call):
        monkeypatch.setattr(Paying, "seeds", [])
        call()
        return Paying.seeds

    training, selection, scored = map(seeds_of, (trainer.run, trainer.evaluate, trainer.score))
    assert (len(training), len(selection), len(scored)) == (trainer.episodes, 10, 20)
    assert len({*training, *selection, *scored}) == len(training) + 30
    assert seeds_of(trainer.evaluate) == selection, "all policies are compared on the same episodes"


@pytest.mark.parametrize(("done", "evaluated"), [(0, [2, 4, 5]), (1, [2, 4, 5]), (2, [2, 4, 5]), (5, [5])])
def test_fit_evaluates_every_round_that_ends_from_where_it_starts(done, evaluated, monkeypatch):
    trainer = make_probe("Probe", steps=5 * ROLLOUT, evaluation={"every": 2 * ROLLOUT})
    trainer.run(done * ROLLOUT)
    seen, evaluate = [], trainer._selector.evaluate
    monkeypatch.setattr(trainer._selector, "evaluate", lambda: (seen.append(trainer.updates), evaluate()))
    trainer.fit()
    trainer.fit()
    assert seen == evaluated


def test_a_warm_start_begins_from_the_best_evaluation_with_new_counters_and_schedules(tmp_path):
    first = make_rich(recurrent="lstm", steps=4 * ROLLOUT)
    first.run(2 * ROLLOUT)
    first.evaluate()
    learned = {name: value for name, value in flat_state(first).items() if not name.startswith("episode/")}
    first.run()
    first.save_best(tmp_path)

    second = make_rich(recurrent="lstm", steps=2 * ROLLOUT, seed=1, learning_rate={"type": "linear", "initial": 0.002})
    second.evaluate()
    second.warm_start(tmp_path)
    assert differences(flat_state(second), learned) == ["episode/discounted_return"]
    assert (second.steps, second.best_return) == (0, None)
    assert not differences(second.best_policy().params, first.best_policy().params)
    assert [report.metrics["schedule/learning_rate"] for report in reports(second)] == pytest.approx([0.002, 0.001])
    with pytest.raises(rlcore.InputError, match="before the first step"):
        second.warm_start(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": {"activation": "relu"}}, "needs the same network"),
        ({"normalize_observations": True}, "needs the same preprocessing"),
        ({"section": {"kwargs": {"action": "float"}}}, "other specs"),
    ],
)
def test_a_warm_start_refuses_weights_that_would_mean_something_else(options, message, tmp_path):
    make(environments.Probe).save_best(tmp_path)
    with pytest.raises(rlcore.CheckpointError, match=message):
        make(environments.Probe, **options).warm_start(tmp_path)


def test_a_warm_start_refuses_values_that_were_learned_on_another_scale_of_rewards(tmp_path):
    make_probe("Probe", "dqn", normalize_rewards=True).save_best(tmp_path)
    with pytest.raises(rlcore.CheckpointError, match="needs the same normalize_rewards"):
        make_probe("Probe", "dqn").warm_start(tmp_path)
