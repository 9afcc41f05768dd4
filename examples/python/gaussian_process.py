"""Fits a Gaussian process to noisy samples, by following the gradient of its likelihood."""

from typing import Any

import torch

import ringlane as rl

Tensor = Any
NOISE = 0.1

place = "cuda" if torch.cuda.is_available() and rl.devices()[0].backend == "cuda" else "cpu"
torch.manual_seed(0)
x = (10 * torch.rand(400, dtype=torch.float64)).to(place)
y = x.sin() + NOISE * torch.randn(400, dtype=torch.float64).to(place)

# The logarithms of the length scale, of the signal's variance and of the noise's deviation.
parameters = torch.zeros(3, dtype=x.dtype, device=place, requires_grad=True)


def covariance(left: Tensor, right: Tensor) -> Tensor:
    scale, signal, _ = parameters.exp()
    return signal * torch.exp(-0.5 * ((left[:, None] - right) / scale) ** 2)


def factor() -> rl.linalg.Cholesky:
    noise = torch.diag((2 * parameters[2]).exp().expand(len(x)))
    return rl.linalg.Cholesky(covariance(x, x) + noise, jitter=True)


optimiser = torch.optim.Adam([parameters], lr=0.1)
for _ in range(100):
    factored = factor()
    loss = y @ factored.solve(y) + factored.log_determinant()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

with torch.no_grad():
    grid = torch.linspace(0.5, 9.5, 100, dtype=x.dtype, device=place)
    error = float((covariance(grid, x) @ factor().solve(y) - grid.sin()).abs().max())
    scale, _, noise = parameters.exp().tolist()
assert error < NOISE / 2 and abs(noise - NOISE) < NOISE / 5, (error, noise)
print(f"With the length scale {scale:.2f} and noise {noise:.3f}, the fit is within {error:.3f}")
