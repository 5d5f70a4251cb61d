"""Tensor versions of Gymnasium's classic control environments: the same dynamics in TensorFlow, in float32.

The fields of each class are named after attributes of the Gymnasium environment, and are copied from there.
"""

import math
from dataclasses import dataclass, field, fields

import gymnasium as gym

from rlcore.envs.tensor import TensorEnv
from rlcore.ops import tf
from rlcore.policy.arrays import Array, Random


@dataclass(frozen=True)
class _ClassicControl:
    """The state has the shape `[copies, variables]`, with the variables ordered as in Gymnasium's `state`."""

    observation_space: gym.Space = field(compare=False)
    action_space: gym.Space = field(compare=False)
    max_episode_steps = None  # The limit is read from the Gymnasium environment's `TimeLimit` wrapper.

    def observe(self, state: Array) -> Array:
        return state


def _wrap_angle(angle: Array) -> Array:
    """The same angle between -pi and pi."""
    return angle - 2 * math.pi * tf.round(angle / (2 * math.pi))


@dataclass(frozen=True)
class CartPole(_ClassicControl):
    gravity: float
    masspole: float
    total_mass: float
    length: float
    polemass_length: float
    force_mag: float
    tau: float
    kinematics_integrator: str
    theta_threshold_radians: float
    x_threshold: float
    _sutton_barto_reward: bool

    def reset(self, count: int, random: Random) -> Array:
        return 0.1 * random.uniform((count, 4)) - 0.05

    def step(self, state: Array, action: Array, random: Random) -> tuple[Array, Array, Array]:
        x, speed, angle, spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        force = tf.where(action == 1, float(self.force_mag), -float(self.force_mag))
        push = (force + self.polemass_length * spin * spin * sin) / self.total_mass
        inertia = self.length * (4 / 3 - self.masspole / self.total_mass * cos * cos)
        turning = (self.gravity * sin - cos * push) / inertia
        new_speed = speed + self.tau * (push - self.polemass_length / self.total_mass * turning * cos)
        new_spin = spin + self.tau * turning
        if self.kinematics_integrator != "euler":
            speed, spin = new_speed, new_spin
        x, angle = x + self.tau * speed, angle + self.tau * spin
        fallen = (tf.abs(x) > self.x_threshold) | (tf.abs(angle) > self.theta_threshold_radians)
        reward = -tf.cast(fallen, tf.float32) if self._sutton_barto_reward else tf.ones_like(x)
        return tf.stack([x, new_speed, angle, new_spin], 1), reward, fallen


@dataclass(frozen=True)
class CartPoleNoVelocity(CartPole):
    def observe(self, state: Array) -> Array:
        return state[:, ::2]


@dataclass(frozen=True)
class Pendulum(_ClassicControl):
    max_speed: float
    max_torque: float
    dt: float
    g: float
    m: float
    l: float  # noqa: E741 - Gymnasium's name

    def reset(self, count: int, random: Random) -> Array:
        return (2 * random.uniform((count, 2)) - 1) * [math.pi, 1.0]

    def step(self, state: Array, action: Array, random: Random) -> tuple[Array, Array, Array]:
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -self.max_torque, self.max_torque)
        cost = tf.square(_wrap_angle(angle)) + 0.1 * spin * spin + 0.001 * torque * torque
        spin += self.dt * (1.5 * self.g / self.l * tf.sin(angle) + 3 / (self.m * self.l**2) * torque)
        spin = tf.clip_by_value(spin, -self.max_speed, self.max_speed)
        return tf.stack([_wrap_angle(angle + self.dt * spin), spin], 1), -cost, tf.zeros_like(cost, tf.bool)

    def observe(self, state: Array) -> Array:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], 1)


@dataclass(frozen=True)
class Acrobot(_ClassicControl):
    dt: float
    LINK_LENGTH_1: float
    LINK_MASS_1: float
    LINK_MASS_2: float
    LINK_COM_POS_1: float
    LINK_COM_POS_2: float
    LINK_MOI: float
    MAX_VEL_1: float
    MAX_VEL_2: float
    AVAIL_TORQUE: tuple[float, ...]
    torque_noise_max: float
    book_or_nips: str

    def reset(self, count: int, random: Random) -> Array:
        return 0.2 * random.uniform((count, 4)) - 0.1

    def _rates(self, state: Array, torque: Array) -> Array:
        """The equations of motion in Sutton and Barto's book."""
        upper, lower, upper_spin, lower_spin = tf.unstack(state, axis=1)
        m1, m2, l1 = self.LINK_MASS_1, self.LINK_MASS_2, self.LINK_LENGTH_1
        c1, c2 = self.LINK_COM_POS_1, self.LINK_COM_POS_2
        along, across = m2 * l1 * c2 * tf.cos(lower), m2 * l1 * c2 * tf.sin(lower)
        lower_inertia = m2 * c2**2 + self.LINK_MOI
        inertia = m1 * c1**2 + m2 * l1**2 + self.LINK_MOI + lower_inertia + 2 * along
        coupling = lower_inertia + along
        lower_pull = 9.8 * m2 * c2 * tf.sin(upper + lower)
        pull = 9.8 * (m1 * c1 + m2 * l1) * tf.sin(upper) + lower_pull
        pull -= across * lower_spin * (lower_spin + 2 * upper_spin)
        drive = torque + coupling / inertia * pull - lower_pull
        if self.book_or_nips != "nips":
            drive -= across * upper_spin * upper_spin
        lower_turning = drive / (lower_inertia - coupling * coupling / inertia)
        return tf.stack([upper_spin, lower_spin, -(coupling * lower_turning + pull) / inertia, lower_turning], 1)

    def step(self, state: Array, action: Array, random: Random) -> tuple[Array, Array, Array]:
        torque = tf.gather(tf.constant(self.AVAIL_TORQUE, tf.float32), action)
        if self.torque_noise_max:
            torque += self.torque_noise_max * (2 * random.uniform(tuple(action.shape)) - 1)
        k1 = self._rates(state, torque)  # one step of fourth-order Runge-Kutta
        k2 = self._rates(state + self.dt / 2 * k1, torque)
        k3 = self._rates(state + self.dt / 2 * k2, torque)
        k4 = self._rates(state + self.dt * k3, torque)
        angles, spins = tf.split(state + self.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), 2, 1)
        limit = tf.constant([self.MAX_VEL_1, self.MAX_VEL_2], tf.float32)
        raised = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1
        state = tf.concat([_wrap_angle(angles), tf.clip_by_value(spins, -limit, limit)], 1)
        return state, tf.cast(raised, tf.float32) - 1, raised

    def observe(self, state: Array) -> Array:
        upper, lower, *spins = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(upper), tf.sin(upper), tf.cos(lower), tf.sin(lower), *spins], 1)


@dataclass(frozen=True)
class _MountainCarBase(_ClassicControl):
    min_position: float
    max_position: float
    max_speed: float
    goal_position: float
    goal_velocity: float

    def reset(self, count: int, random: Random) -> Array:
        return tf.pad(0.2 * random.uniform((count, 1)) - 0.6, [(0, 0), (0, 1)])

    def _drive(self, state: Array, push: Array, gravity: float) -> tuple[Array, Array]:
        position, speed = tf.unstack(state, axis=1)
        speed = tf.clip_by_value(speed + push - gravity * tf.cos(3 * position), -self.max_speed, self.max_speed)
        position = tf.clip_by_value(position + speed, self.min_position, self.max_position)
        speed = tf.where(position <= self.min_position, tf.maximum(speed, 0), speed)
        return tf.stack([position, speed], 1), (position >= self.goal_position) & (speed >= self.goal_velocity)


@dataclass(frozen=True)
class MountainCar(_MountainCarBase):
    force: float
    gravity: float

    def step(self, state: Array, action: Array, random: Random) -> tuple[Array, Array, Array]:
        state, arrived = self._drive(state, self.force * tf.cast(action - 1, tf.float32), self.gravity)
        return state, -tf.ones_like(arrived, tf.float32), arrived


@dataclass(frozen=True)
class MountainCarContinuous(_MountainCarBase):
    min_action: float
    max_action: float
    power: float

    def step(self, state: Array, action: Array, random: Random) -> tuple[Array, Array, Array]:
        push = self.power * tf.clip_by_value(action[:, 0], self.min_action, self.max_action)
        state, arrived = self._drive(state, push, 0.0025)
        return state, 100 * tf.cast(arrived, tf.float32) - 0.1 * tf.square(action[:, 0]), arrived


def from_gymnasium(name: str, env: gym.Env) -> TensorEnv:
    """An instance of this module's class `name`, with the parameters of the unwrapped Gymnasium environment."""
    tensor_class = globals()[name]
    values = {f.name: getattr(env, f.name) for f in fields(tensor_class)}
    return tensor_class(**{key: tuple(v) if isinstance(v, list) else v for key, v in values.items()})
