"""CPU time of child processes, which depends less on machine load than wall-clock time does."""

import resource
from contextlib import suppress

import psutil


def list_child_processes() -> list[psutil.Process]:

    return psutil.Process().children(recursive=True)


def get_cpu_seconds() -> float:
    """Return the CPU time of all running and terminated child processes."""
    while True:
        with suppress(psutil.NoSuchProcess):  # The process exited during the sum; retry.
            terminated_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            running_seconds = sum(sum(process.cpu_times()[:4]) for process in list_child_processes())
            return terminated_usage.ru_utime + terminated_usage.ru_stime + running_seconds


def compute_cpu_ms_per_operation(start_cpu_seconds: float, operation_count: int) -> float:
    return round(1000 * (get_cpu_seconds() - start_cpu_seconds) / operation_count, 1)
