"""Which device to compute on, and in what precision."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from fslib import UserError

if TYPE_CHECKING:
    from accelerate import Accelerator

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def find_device(name: str = "auto") -> torch.device:
    """The named device, or for "auto" the best of CUDA, MPS and CPU."""
    present = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name == "auto":
        name = present[0].partition(":")[0]
    # torchrun numbers the processes of one machine, and each takes the GPU of its number.
    full_name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
    if full_name not in present:
        raise UserError(f"There is no device {name!r} here: choose auto, {', '.join(present)}.")
    return torch.device(full_name)


def processes() -> int:
    """How many processes torchrun started; 1 without it."""
    return int(os.environ.get("WORLD_SIZE", 1))


def is_first_process() -> bool:
    """Whether this is the process that writes and reports; without torchrun it is."""
    return os.environ.get("RANK", "0") == "0"


def join_processes(device: torch.device) -> "Accelerator":
    """This process's handle on all that torchrun started; without torchrun it is alone."""
    from accelerate import Accelerator  # slow to import, and labelling images does without it

    if processes() > 1 and device.type == "mps":
        raise UserError("Several processes cannot share MPS: use --device cpu, or no torchrun.")
    # Accelerate joins CPU processes only when told that they are such.
    return Accelerator(cpu=processes() > 1 and device.type == "cpu", device_placement=False)


def compute_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """For "auto", half precision only where the hardware has it: emulated, it is slower."""
    if precision not in PRECISIONS:
        raise UserError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Run convolutions and matrix products in ``dtype``; weights stay in float32."""
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


@contextmanager
def reusing_memory(device: torch.device) -> Iterator[None]:
    """Have the C library keep freed memory for the next step, as PyTorch does on a GPU.

    glibc gives every large tensor fresh pages and returns them at once. Faulting them in again
    costs a fifth to a third of a training step on a CPU. The memory is returned on leaving.
    """
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, trim_threshold, mmap_threshold, mmap_max = ctypes.CDLL(None), -1, -3, -4
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)
    try:
        yield
    finally:  # the values at which glibc's own tuning ends up
        libc.mallopt(mmap_max, 2**16)
        libc.mallopt(mmap_threshold, 2**25)
        libc.mallopt(trim_threshold, 2**26)
        libc.malloc_trim(0)


@contextmanager
def one_job_a_core(device: torch.device) -> Iterator[Callable[..., Iterator[Any]]]:
    """A ``map`` for jobs too small to divide well: on a CPU, each core takes whole ones."""
    if device.type != "cpu":
        yield map
        return
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def describe(device: torch.device) -> str:
    """The hardware in words, for a record."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU (MPS)"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    threads = torch.get_num_threads()
    return f"{names[0] if names else platform.machine()}, {threads} thread{'s' * (threads > 1)}"
