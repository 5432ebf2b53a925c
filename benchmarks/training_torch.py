"""The PyTorch side of training.py, which runs it. Prints the seconds for each sample and module."""

import sys
import time

import torch
from torch import nn


def block(layer, inputs, outputs):
    return nn.Sequential(layer(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm1d(outputs), nn.ELU())


class Autoencoder(nn.Module):
    def __init__(self, channels, steps):
        super().__init__()
        flat = 4 * (steps // 2)
        self.first = block(nn.Conv1d, channels, 4)
        self.middle = nn.Sequential(
            block(nn.Conv1d, 4, 4),
            nn.Flatten(),
            *(nn.Dropout(0.2), nn.Linear(flat, 5), nn.ELU()),
            *(nn.Dropout(0.2), nn.Linear(5, 2), nn.Sigmoid()),
            *(nn.Linear(2, 5), nn.Sigmoid(), nn.Dropout(0.2)),
            *(nn.Linear(5, flat), nn.ELU(), nn.Dropout(0.2)),
            nn.Unflatten(1, (4, -1)),
            block(nn.ConvTranspose1d, 4, 4),
        )
        self.last = nn.Sequential(
            block(nn.ConvTranspose1d, 4, channels), nn.Linear(steps, steps), nn.Sigmoid()
        )

    def forward(self, inputs):
        pooled, places = nn.functional.max_pool1d(self.first(inputs), 2, return_indices=True)
        return self.last(nn.functional.max_unpool1d(self.middle(pooled), places, 2))


def main():
    clock = getattr(time, sys.argv[1])
    modules, threads, batch, channels, steps = map(int, sys.argv[2:])
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    ensemble = nn.ModuleList(Autoencoder(channels, steps) for _ in range(modules))
    optimiser = torch.optim.Adam(ensemble.parameters(), 0.1, fused=True)
    batches = torch.rand(4, batch, channels, steps)

    def epoch():
        start = clock()
        for inputs in batches:
            optimiser.zero_grad()
            # One backward pass for each module, while its activations are still in the cache.
            for module in ensemble:
                (nn.functional.mse_loss(module(inputs), inputs) / modules).backward()
            optimiser.step()
        return clock() - start

    print(min(epoch() for _ in range(max(3, 40 // modules))) / (len(batches) * batch * modules))


if __name__ == "__main__":
    main()
