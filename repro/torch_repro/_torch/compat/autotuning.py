"""Records which config Inductor's autotuner chose for each Triton kernel, and makes a replay choose the same.

The choice goes by timings, so it differs from run to run, and a bug may be in one config alone.
"""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from torch._inductor.codecache import PyCodeCache
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

from torch_repro._torch.compat import hooks, settings

# A config's block sizes, with `num_warps` and `num_stages`.
Config = dict[str, Any]


def _plain(config: Any) -> Config:
    return {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}


# What is being recorded. Calls in several threads overlap, and a backward pass on a GPU runs in a thread of its own.
_records: dict[int, dict[str, Config]] = {}
_lock = threading.Lock()
_patch = contextlib.ExitStack()


def _run_and_record(original: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(kernel, *args, **kwargs)
    cached = (kernel.autotune_cache_info or {}).get("autotune_cache_state") == "hit"
    if kernel.launchers and (kernel.autotune_time_taken_ns or cached):
        config = _plain(kernel.launchers[0].config)
        if all(isinstance(value, int | float | str) for value in config.values()):
            for chosen in list(_records.values()):
                chosen[kernel.fn.__name__] = config
    return result


@contextlib.contextmanager
def recording(chosen: dict[str, Config]) -> Iterator[None]:
    """Adds the config of each kernel that runs in the block and had several to choose from, by the kernel's name."""
    with _lock:
        if not _records:
            _patch.enter_context(hooks.wrapping())(CachingAutotuner, "run", _run_and_record)
        _records[id(chosen)] = chosen
    try:
        yield
    finally:
        with _lock:
            del _records[id(chosen)]
            if not _records:
                _patch.close()


@contextlib.contextmanager
def choosing(chosen: Mapping[str, Config]) -> Iterator[None]:
    """Lets each kernel's recorded config win. All its configs still compile and run, as a bug may be in any of them.

    Minifying renames kernels. One with no config of its own gets another kernel's, if it has that among its choices.
    """

    def precompile(original: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        offered = [_plain(config) for config in kernel.configs or ()]
        wanted = chosen.get(kernel.fn.__name__)
        # Coordinate descent finds configs that were not on offer.
        if wanted and offered and wanted not in offered and wanted.keys() == offered[0].keys():
            launch = {name: wanted[name] for name in ("num_warps", "num_stages")}
            blocks = {name: value for name, value in wanted.items() if name not in launch}
            kernel.configs = [*kernel.configs, type(kernel.configs[0])(blocks, **launch)]
        return original(kernel, *args, **kwargs)

    def benchmark(original: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        timings = original(kernel, *args, **kwargs)
        for wanted in (chosen.get(kernel.fn.__name__), *chosen.values()):
            for launcher in timings:
                if _plain(launcher.config) == wanted:
                    launcher.config.found_by_coordesc = True
                    return timings | {launcher: 0.0}
        return timings

    # A kernel that an earlier replay has loaded keeps that replay's choice, and so does the cache on disk.
    PyCodeCache.cache_clear()
    caches = ("inductor.autotune_local_cache", "inductor.autotune_remote_cache")
    with hooks.wrapping() as wrap, settings.settings(dict.fromkeys(caches, False)):
        wrap(CachingAutotuner, "precompile", precompile)
        wrap(CachingAutotuner, "benchmark_all_configs", benchmark)
        yield
