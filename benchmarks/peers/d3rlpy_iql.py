"""Trains d3rlpy's IQL in that library's virtual environment, with the scalers of its own IQL example.

Its arguments are a NumPy file of steps, the number of gradient steps, and a file for the actor and the time.
"""

import sys
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy import preprocessing

if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # keeps torch's lazy imports out of the timing
    d3rlpy.seed(0)
    data, steps, started = dict(np.load(sys.argv[1])), int(sys.argv[2]), time.perf_counter()
    is_cut = np.append(np.diff(data["episode"]) != 0, True) & (data["terminated"] == 0)
    dataset = d3rlpy.dataset.MDPDataset(
        *(data["observations"], data["actions"], data["reward"], data["terminated"], is_cut),
        action_space=d3rlpy.ActionSpace.CONTINUOUS,
    )
    network = d3rlpy.models.VectorEncoderFactory([128, 128])
    agent = d3rlpy.algos.IQLConfig(
        **{f"{part}_encoder_factory": network for part in ("actor", "critic", "value")},
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(*data["bounds"][:, None]),
        reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    ).create("cpu")
    agent.fit(dataset, steps, steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    seconds, scaler = time.perf_counter() - started, agent.observation_scaler
    layers = [each for each in agent.impl.policy.modules() if isinstance(each, torch.nn.Linear)]
    weights = {
        f"{part}{i}": getattr(x, part).detach().numpy() for i, x in enumerate(layers) for part in ("weight", "bias")
    }
    np.savez(
        sys.argv[3], **weights, mean=scaler.mean, std=scaler.std + scaler.eps, bounds=data["bounds"], seconds=seconds
    )
