#!/usr/bin/env python3
"""Prints digests of small programs in GPU frameworks. This script knows nothing of ringlane.

Each program makes thousands of small launches, and gives the same bits on every run. Each argument
names a framework; run_frameworks.py compares what they print alone and under `ringlane exec`.
"""

import ctypes
import hashlib
import importlib.util
import os
import sys

SKIPPED = 77


def show(name, array):
    import numpy as np

    values = np.ascontiguousarray(array)
    assert np.isfinite(values).all() and values.any(), f"{name} says nothing: {values}"
    print(name, hashlib.sha256(values.tobytes()).hexdigest()[:16], flush=True)


def start_torch():
    import torch

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    return torch


def perceptron(torch):
    nn = torch.nn
    layers = [nn.Linear(64, 128), nn.GELU(), nn.LayerNorm(128), nn.Linear(128, 64)]
    return nn.Sequential(*layers).cuda()


def torch_eager():
    torch = start_torch()
    model = perceptron(torch)
    optimiser = torch.optim.Adam(model.parameters())
    losses = []
    for _ in range(100):
        inputs = torch.rand(32, 64).cuda()
        loss = (model(inputs) - inputs).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    show("training", losses)

    with torch.no_grad():
        convolution = torch.nn.Conv2d(8, 8, 3, padding=1).cuda()
        image = torch.rand(1, 8, 32, 32, device="cuda")
        for _ in range(200):
            image = (convolution(image) + image.roll(1, 2)).sin()
        show("convolutions", image.cpu())

        values = torch.rand(4096, device="cuda")
        side = torch.cuda.Stream()
        for _ in range(200):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                values.mul_(3.1).frac_()
            torch.cuda.current_stream().wait_stream(side)
            values.add_(torch.rand_like(values))
        show("streams", values.cpu())


def torch_compile():
    # One small kernel needs no pool of compilers.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch = start_torch()

    def advance(values, weights):
        return (values @ weights).sin() * 0.5 + values.roll(1, 0).cos()

    weights = torch.rand(64, 64, device="cuda")
    for mode in ("default", "reduce-overhead"):
        compiled = torch.compile(advance, mode=mode)
        values = torch.rand(64, 64, device="cuda")
        for _ in range(1000):
            values = compiled(values, weights).clone()
        show(mode, values.cpu())


def torch_graphs():
    torch = start_torch()
    model = perceptron(torch).requires_grad_(False)
    values = torch.rand(32, 64, device="cuda")

    def advance():
        values.copy_(model(values).sin() + torch.rand_like(values))

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(200):
            advance()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        advance()
    for _ in range(300):
        graph.replay()
        advance()
    show("replays", values.cpu())


def torch_count():
    """With PROFILE set, the last line is the number of kernels that PyTorch's profiler saw."""
    torch = start_torch()

    def work():
        model = perceptron(torch)
        convolution = torch.nn.Conv2d(1, 4, 3).cuda()
        for _ in range(50):
            values = model(torch.rand(64, 64, device="cuda"))
            convolution(torch.fft.rfft(values).abs()[None]).sum().backward()
        show("gradients", convolution.weight.grad.cpu())

    if "PROFILE" not in os.environ:
        work()
        return
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
    names = [each.name for each in profile.events() if each.device_type.name == "CUDA"]
    print(sum(not name.startswith(("Memcpy", "Memset")) for name in names))


def cupy():
    import cupy as cp
    import numpy as np

    source = """extern "C" __global__ void mix(const float* in, float* out, float k) {
      const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
      out[i] = sinf(3 * in[(i + 257) % 4096] + k);
    }"""
    mix = cp.RawKernel(source, "mix")
    values = cp.asarray(np.linspace(0, 1, 4096, dtype=np.float32))
    other = cp.empty_like(values)
    for step in range(3000):
        mix((16,), (256,), (values, other, np.float32(step)))
        values, other = other, values
        if step % 10 == 0:
            values *= np.float32(1 + float(values[step]) / 2)
    show("kernels", values.get())

    matrix = values.reshape(64, 64)
    with cp.cuda.Stream() as stream:
        for _ in range(300):
            matrix = cp.sin(matrix @ matrix + matrix.sum(axis=0))
        stream.synchronize()
    show("libraries", matrix.get())


def numba():
    global cuda  # Numba looks for a kernel's names among the module's.
    import numpy as np
    from numba import cuda

    @cuda.jit
    def mix(source, target, k):
        i = cuda.grid(1)
        target[i] = (source[(i + 257) % source.size] * 31 + k) % 1000003

    expected = np.arange(4096, dtype=np.int64)
    values, other = cuda.to_device(expected), cuda.to_device(expected)
    for step in range(3000):
        mix[16, 256](values, other, step)
        values, other = other, values
        expected = (np.roll(expected, -257) * 31 + step) % 1000003
        if step % 10 == 0:
            assert values[step] == expected[step]
    show("kernels", values.copy_to_host())


def triton():
    torch = start_torch()
    global tl  # Triton looks for a kernel's names among the module's.
    import triton.language as tl
    from triton import jit

    @jit(do_not_specialize=["k"])
    def mix(source, target, k, SIZE: tl.constexpr):
        row = tl.program_id(0)
        columns = tl.arange(0, SIZE)
        values = tl.load(source + (row + 1) % tl.num_programs(0) * SIZE + columns)
        tl.store(target + row * SIZE + columns, tl.sin(3 * values + tl.sum(values, 0) + k))

    values = torch.rand(16, 256, device="cuda")
    other = torch.empty_like(values)
    for step in range(3000):
        mix[(16,)](values, other, step, SIZE=256)
        values, other = other, values
        if step % 10 == 0:
            torch.cuda.synchronize()
    show("kernels", values.cpu())


def jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Other processes share the GPU.
    os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"  # Timing must not choose the kernels.
    import jax.numpy as jnp
    from jax import default_backend, jit, lax

    if default_backend() != "gpu":
        skip("JAX has no CUDA plugin")

    def advance(values):
        return jnp.sin(3 * jnp.roll(values, 1, 0) + values.sum(axis=0))

    compiled = jit(advance)
    values = jnp.linspace(0, 1, 4096).reshape(64, 64)
    for step in range(2000):
        values = compiled(values)
        if step % 10 == 0:
            values.block_until_ready()
    show("steps", values)
    show("loop", jit(lambda x: lax.fori_loop(0, 1000, lambda _, y: advance(y @ y), x))(values))


# Each one's function, and the modules that it needs.
FRAMEWORKS = {
    "torch": (torch_eager, ["torch"]),
    "torch-compile": (torch_compile, ["torch", "triton"]),
    "torch-graphs": (torch_graphs, ["torch"]),
    "torch-count": (torch_count, ["torch"]),
    "cupy": (cupy, ["cupy"]),
    "numba": (numba, ["numba"]),
    "triton": (triton, ["torch", "triton"]),
    "jax": (jax, ["jax"]),
}


def skip(reason):
    print(f"skipped: {reason}", file=sys.stderr)
    sys.exit(SKIPPED)


def main():
    names = sys.argv[1:]
    if not names or not set(names) <= set(FRAMEWORKS):
        sys.exit(f"usage: frameworks.py {'|'.join(FRAMEWORKS)}...")
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError as error:
        skip(f"it needs a GPU: {error}")
    if status != 0:
        skip(f"it needs a GPU: cuInit gave error {status}")
    for name in names:
        function, modules = FRAMEWORKS[name]
        for module in modules:
            if importlib.util.find_spec(module) is None:
                skip(f"{sys.executable} has no {module}")
        function()


if __name__ == "__main__":
    main()
