"""What devices and kernels say of themselves."""

from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Capabilities:
    """What a device can do. Ask this, rather than what it is."""

    ptx: bool
    cooperative_launch: bool
    native_streams: bool
    device_side_waits: bool
    device_side_enqueue: bool
    host_memory: bool
    survives_faults: bool
    cuda_source: bool
    opencl_source: bool
    resident_kernels: bool
    shared_addresses: bool
    float64: bool


@dataclass(frozen=True)
class DeviceInfo:
    """`id` is what Device.open takes, and `target` what compile takes."""

    id: str
    backend: str
    name: str
    target: str
    compute_units: int
    max_block: int
    max_shared_bytes: int
    memory_bytes: int
    capabilities: Capabilities


@dataclass(frozen=True)
class Parameter:
    """A kernel's parameter. `name` and `type` are empty where the kernel's input does not say.

    `element` names the dtype of the numbers that a pointer points at, unless it takes any.
    """

    name: str
    type: str
    kind: str
    nbytes: int
    element: str | None
    readonly: bool


@dataclass(frozen=True)
class KernelInfo:
    """A kernel's parameters and limits. A small grid takes `path`, for `reason`."""

    name: str
    symbol: str
    parameters: tuple[Parameter, ...]
    max_block: int
    preferred_multiple: int
    registers: int | None
    shared_bytes: int | None
    spill_bytes: int | None
    path: str
    reason: str
    required_block: tuple[int, ...] | None


@dataclass(frozen=True)
class KernelReport:
    """How many tasks of one kernel took one path, and why."""

    kernel: str
    path: str
    reason: str
    tasks: int


class ClockReading(NamedTuple):
    """The device's counter, CLOCK_MONOTONIC_RAW and CLOCK_MONOTONIC, read together."""

    device_ns: int
    cpu_ns: int
    system_ns: int
    error_bound_ns: int
    drift_ppm: float


class TraceSummary(NamedTuple):
    """The events that were written, and the older ones that were no longer kept."""

    events: int
    dropped: int


def device_info(fields: dict[str, Any]) -> DeviceInfo:
    capabilities = Capabilities(**fields.pop("capabilities"))
    return DeviceInfo(**fields, capabilities=capabilities)


def kernel_info(fields: dict[str, Any]) -> KernelInfo:
    parameters = tuple(Parameter(**each) for each in fields.pop("parameters"))
    block = fields.pop("required_block")
    return KernelInfo(**fields, parameters=parameters, required_block=block and tuple(block))
