"""Prints the microseconds of this process's first factorisation and solve on a CUDA tensor.

Usage: first_call.py ringlane|torch DEVICE. The imports and the tensors come before.
"""

import sys

import torch
from timing import time_us

import ringlane as rl


def main() -> None:
    generator = torch.Generator().manual_seed(0)
    root = torch.randn(500, 500, dtype=torch.float64, generator=generator)
    host = root @ root.T / 500 + torch.eye(500)
    a, b = host.to(sys.argv[2]), host[:, :1].contiguous().to(sys.argv[2])
    solutions = []

    def solve() -> None:
        if sys.argv[1] == "ringlane":
            solutions.append(rl.linalg.Cholesky(a).solve(b))
        else:
            solutions.append(torch.cholesky_solve(b, torch.linalg.cholesky(a)))
            torch.cuda.synchronize(a.device)

    torch.cuda.synchronize(a.device)
    figure = time_us(solve)
    torch.testing.assert_close(solutions[0].cpu(), torch.eye(500, 1, dtype=torch.float64))
    print(figure)


if __name__ == "__main__":
    main()
