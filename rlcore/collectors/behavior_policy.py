"""The behaviour policy: how an agent acts during training. It runs on NumPy and on TensorFlow."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from rlcore.algorithms.base import Algorithm, OffPolicy
from rlcore.collectors.held_noise import HeldRandom, begin_step, held_internals
from rlcore.config.agents import BY_ACTION
from rlcore.errors import InputError
from rlcore.memory.batch import Batch
from rlcore.ops import Hyperparameters, tf
from rlcore.policy import Array, Arrays, ForwardPass, Spec, Specs
from rlcore.policy.arrays import Random
from rlcore.policy.distributions import Uniform


class BehaviorPolicy:
    """Preprocesses the observations, takes the algorithm's actions, and adds exploration."""

    def __init__(self, algorithm: Algorithm) -> None:
        settings, actions = algorithm.settings, algorithm.interface.actions
        self.algorithm, self.interface = algorithm, algorithm.interface
        self.preprocessing = algorithm.actor.preprocessing
        self._uses_epsilon, self._adds_noise = settings.uses("exploration"), settings.uses("action_noise")
        self._by_action = _keys_by_action(getattr(settings, "exploration_by_action", {}), actions)
        self._warms_up = isinstance(algorithm, OffPolicy)
        self.internals = dict(algorithm.internals)
        """The shapes of what is carried through an episode: the recurrent state, and correlated noise."""
        self._holds = getattr(settings, "holds_exploration", False)
        self.internals |= held_internals(actions) if self._holds else {}
        if self._adds_noise and getattr(settings, "noise_process", None) == "ornstein_uhlenbeck":
            self.internals |= {noise_name(name): spec.shape for name, spec in actions.items() if spec.type == "float"}

    def batch_spec(self, *lead: int) -> Batch:
        """The shapes and dtypes of the transitions that it collects."""

        def rows(shape: tuple[int, ...] = (), dtype: str = "float32") -> Any:
            return tf.TensorSpec((*lead, *shape), dtype)

        interface, flag = self.interface, rows((), "bool")
        frames = self.preprocessing.stored | self.preprocessing.past
        states, actions = ({n: rows(s.shape, s.dtype) for n, s in part.items()} for part in (frames, interface.actions))
        masks = {name: rows(interface.actions[name].possible.shape, "bool") for name in interface.masks}
        internals = {name: rows(shape) for name, shape in self.internals.items()}
        return Batch(
            states, masks, internals, actions, rows(), flag, flag, states, masks, rows((), "int64"), rows(), {}
        )

    def act_without_exploration(
        self, fwd: ForwardPass, frames: Arrays, masks: Arrays, hyper: Hyperparameters
    ) -> Arrays:
        return self.algorithm.act(fwd, self.preprocessing.apply(fwd.xp, fwd.params, frames), masks, hyper)

    def act(self, fwd: ForwardPass, frames: Arrays, masks: Arrays, hyper: Hyperparameters) -> dict[str, Array]:
        specs, held = self.interface.actions, None
        if self._holds:
            held = partial(HeldRandom, fwd, begin_step(fwd, hyper.exploration_hold))
            fwd = replace(fwd, action_random={n: held(f"noise/normal/{n}") for n, s in specs.items() if not s.choices})
        actions = dict(self.act_without_exploration(fwd, frames, masks, hyper))
        if self._adds_noise:
            actions = with_noise(fwd, specs, actions, hyper)
        epsilons = dict.fromkeys(specs, hyper.exploration) if self._uses_epsilon else {}
        for name, key in self._by_action.items():
            if specs[name].choices:
                epsilons[name] = hyper[key]
            else:
                epsilons.pop(name, None)
                actions[name] = _with_noise_in_env_units(fwd, specs[name], actions[name], hyper[key])
        if self._warms_up:  # All actions are random until `learning_starts`, except after a warm start.
            is_early = hyper.timesteps < hyper.learning_starts * (1 - hyper.is_warm)
            epsilons = {name: fwd.xp.where(is_early, 1.0, epsilons.get(name, 0.0)) for name in specs}
        return epsilon_random(fwd, specs, actions, masks, epsilons, held)


def epsilon_random(
    fwd: ForwardPass,
    specs: Specs,
    actions: Arrays,
    masks: Arrays,
    epsilons: Arrays,
    held: Callable[[str], Random] | None = None,
) -> dict[str, Array]:
    """Replaces each element of an action by a random allowed value, with that action's probability in `epsilons`."""
    assert fwd.random is not None
    explored = dict(actions)
    for name, epsilon in epsilons.items():
        spec = specs[name]
        which, whether = (held(f"noise/{part}/{name}") if held else fwd.random for part in ("uniform", "epsilon"))
        other = Uniform(fwd.xp, spec, fwd.lead, masks.get(name)).sample(which)
        if held and not spec.choices:  # Half of the runs push with full force, which reaches furthest.
            other = fwd.xp.clip(2 * other, -1.0, 1.0)
        explored[name] = fwd.xp.where(whether.uniform((*fwd.lead, *spec.shape)) < epsilon, other, actions[name])
    return explored


def _keys_by_action(given: Collection[str], specs: Specs) -> dict[str, str]:
    """For each action that `exploration_by_action` covers, the name of its hyperparameter."""
    if unknown := set(given) - {*specs, "bool", "int", "float"}:
        raise InputError(f"agent.exploration_by_action names {sorted(unknown)}, but the actions are {list(specs)}.")
    keys = {name: name if name in given else spec.type for name, spec in specs.items()}
    return {name: BY_ACTION + key for name, key in keys.items() if key in given}


def _within_bounds(fwd: ForwardPass, spec: Spec, action: Array) -> Array:
    return fwd.xp.clip(action, -1.0, 1.0) if spec.is_bounded else action


def _with_noise_in_env_units(fwd: ForwardPass, spec: Spec, action: Array, deviation: Array) -> Array:
    """A float action plus Gaussian noise whose deviation is in the environment's units."""
    assert fwd.random is not None
    return _within_bounds(fwd, spec, action + deviation * fwd.random.normal((*fwd.lead, *spec.shape)) / spec.unit_size)


def noise_name(action: str) -> str:
    """The key of an action's Ornstein-Uhlenbeck noise in the internals."""
    return f"noise/{action}"


def with_noise(fwd: ForwardPass, specs: Specs, actions: Arrays, hyper: Hyperparameters) -> dict[str, Array]:
    """Adds Gaussian noise to float actions, and clips them to their bounds.

    If `fwd.internals` holds an action's last noise, (1 - theta) times that is added, which makes it Ornstein-Uhlenbeck.
    """
    assert fwd.random is not None
    noisy = dict(actions)
    for name, spec in specs.items():
        if spec.type == "float":
            noise = hyper.action_noise * fwd.action_random.get(name, fwd.random).normal((*fwd.lead, *spec.shape))
            if (key := noise_name(name)) in fwd.internals:
                noise = fwd.internals[key] = noise + (1 - hyper.noise_theta) * fwd.internals[key]
            noisy[name] = _within_bounds(fwd, spec, actions[name] + noise)
    return noisy
