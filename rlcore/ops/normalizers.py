"""Running means and variances, kept in the training state."""

import math
from typing import Any

from rlcore.backend.tensorflow import tf
from rlcore.policy import Array, Arrays


def updated_statistics(state: Arrays, path: str, x: Array, valid: Array, inertia: Any = 0.0) -> dict[str, Array]:
    """The statistics at `path` after the valid rows of `x`, by the pairwise formula of Chan et al. (1979).

    The old statistics weigh as if they had `inertia` more rows, unless they have none.
    """
    mean, variance, count = (state[f"{path}/{part}"] for part in ("mean", "variance", "count"))
    rows = tf.reshape(x, (math.prod(valid.shape), *mean.shape))
    weights = tf.reshape(valid, (-1, *[1] * mean.shape.rank))
    added = tf.reduce_sum(valid)
    weights, share = weights / tf.maximum(added, 1), added / tf.maximum(count + inertia * tf.sign(count) + added, 1)
    shift = tf.reduce_sum(weights * (rows - mean), 0)
    spread = tf.reduce_sum(weights * tf.square(rows - mean - shift), 0)
    return {
        f"{path}/mean": mean + share * shift,
        f"{path}/variance": (1 - share) * variance + share * spread + share * (1 - share) * tf.square(shift),
        f"{path}/count": count + added,
    }


def decayed_statistics(state: Arrays, path: str, x: Array, valid: Array, decay: float) -> dict[str, Array]:
    """The statistics at `path` after m = decay * m + (1 - decay) * x for each valid row of `x` in turn.

    Axes that the statistics do not have are averaged over. The variance is computed around the final m.
    """
    mean, variance, count = (state[f"{path}/{part}"] for part in ("mean", "variance", "count"))
    rows = tf.reshape(x, (math.prod(valid.shape), -1, *mean.shape))
    flat = tf.reshape(valid, (-1, *[1] * mean.shape.rank))
    weights = flat * (1 - decay) * decay ** tf.cumsum(flat, exclusive=True, reverse=True)
    kept = decay ** tf.reduce_sum(flat)
    mean = kept * mean + tf.reduce_sum(weights * tf.reduce_mean(rows, 1), 0)
    variance = kept * variance + tf.reduce_sum(weights * tf.reduce_mean(tf.square(rows - mean), 1), 0)
    return {f"{path}/mean": mean, f"{path}/variance": variance, f"{path}/count": count + tf.reduce_sum(flat)}
