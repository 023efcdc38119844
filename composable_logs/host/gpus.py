"""The NVIDIA GPUs that this job uses. Asking their driver starts no CUDA context."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from typing import Any

from composable_logs.host.usage import GIB


class Gpus:
    """The visible devices, under the numbers that they have in CUDA."""

    def sample(self, pids: Collection[int]) -> dict[str, float]:
        """The readings of the devices on which one of `pids` runs.

        If there is none, as in a container, whose pids the driver does not know, it reads them all.
        """
        if not self._visible:
            return {}
        import pynvml as nvml

        readings: dict[str, Callable[[Any], float]] = {
            "utilization_percent": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            "memory_gib": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used / GIB,
            "memory_limit_gib": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).total / GIB,
            "power_watts": lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
        }
        held: dict[int, list[int | None]] = {}
        for number, gpu in enumerate(self._visible):
            with suppress(nvml.NVMLError):
                running = nvml.nvmlDeviceGetComputeRunningProcesses(gpu)
                if sizes := [one.usedGpuMemory for one in running if one.pid in pids]:
                    held[number] = sizes
        found = {}
        for number in held or range(len(self._visible)):
            for name, read in readings.items():
                with suppress(nvml.NVMLError):  # not every device tells everything
                    found[f"gpu{number}/{name}"] = float(read(self._visible[number]))
            if own := sum(filter(None, held.get(number, ()))):
                found[f"gpu{number}/memory_gib"] = own / GIB
        return found

    @cached_property
    def _visible(self) -> list[Any]:
        import pynvml as nvml

        found = []
        with suppress(nvml.NVMLError):  # there is no driver; or, as in CUDA, a bad entry ends it
            nvml.nvmlInit()
            every = [nvml.nvmlDeviceGetHandleByIndex(i) for i in range(nvml.nvmlDeviceGetCount())]
            if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
                return every
            for word in map(str.strip, chosen.split(",")):
                if word.isdecimal():
                    found.append(nvml.nvmlDeviceGetHandleByIndex(int(word)))
                else:
                    found.append(nvml.nvmlDeviceGetHandleByUUID(word))
        return found
