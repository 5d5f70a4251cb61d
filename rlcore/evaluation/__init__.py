"""Playing episodes, choosing the best policy, videos, and the environment checker. Nothing here needs TensorFlow."""
