"""Replaces the parts of Triton's autotuner that need a GPU's driver: its clock and disk cache."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from triton.runtime import JITFunction

from jitkit import devices, modes
from jitkit.interop.triton import arguments, internals, routes, untimed_tuning

if TYPE_CHECKING:
    from jitkit.interop.triton.trials import Round


class _Drowned(Exception):
    """Leaves Triton's `check_disk_cache` after the timing, and before it stores the result."""


def prune_configs(tuner: Any, keywords: Mapping[str, Any]) -> Any:
    from jitkit.interop.triton.trials import Round

    configs = internals.PRUNE_CONFIGS(tuner, keywords)
    device = arguments.device_of([*(tuner.nargs or {}).values(), *keywords.values()])
    vars(tuner)["_jitkit_round"] = Round(tuner, list(configs), device)
    return configs


def round_of(tuner: Any) -> "Round":
    """The round is empty if a subclass has pruned without calling `prune_configs`."""
    from jitkit.interop.triton.trials import Round

    found: Round | None = vars(tuner).get("_jitkit_round")
    return found or Round(tuner, [], arguments.device_of((tuner.nargs or {}).values()))


def check_disk_cache(tuner: Any, key: Any, configs: Any, benchmark: Callable[[], None]) -> Any:
    device = round_of(tuner).device
    if arguments.is_simulated_gpu(device):
        return untimed_tuning.check_disk_cache(tuner, key, configs, benchmark)

    def unless_drowned() -> None:
        benchmark()
        if round_of(tuner).is_drowned:
            raise _Drowned

    args = tuner, key, configs, unless_drowned
    try:
        if arguments.is_gpu(device):
            return internals.CHECK_DISK_CACHE(*args)
        model = devices.backend(device).model(device.number)
        hardware = f"{device} {model}" + f" {modes.current()}" * arguments.is_analysing()
        return internals.check_disk_cache_without_driver(hardware, *args)
    except _Drowned:
        return False


def bench_config(tuner: Any, /, *args: Any, config: Any, **keywords: Any) -> Any:
    """Triton's `_bench`. After the last configuration, it compares the results of them all."""
    if stored := routes.route_of(tuner).stored_timings.get(config):
        return stored
    from jitkit.tuning.crosscheck import warn_if_results_differ

    name, trials = tuner.base_fn.__name__, round_of(tuner)
    values = tuner.nargs | {key: keywords[key] for key in tuner.arg_names if key in keywords}

    def bench(config: Any) -> Any:
        trials.config = config
        try:
            return internals.BENCH_CONFIG(tuner, *args, config=config, **keywords)
        finally:
            trials.config = None

    with _hidden_from_tracers(name, values.values()), modes.trying():
        if arguments.is_simulated_gpu(trials.device):
            return untimed_tuning.bench_config(tuner, *args, config=config, **keywords)
        trials.note(config, timings := bench(config))
        if trials.configs and config is trials.configs[-1]:
            trials.settle(bench)
            if len(trials.timed) > 1 and _may_launch_again(tuner):
                launch = functools.partial(_launch, tuner, args=args, keywords=keywords)
                runs = {str(each): functools.partial(launch, each) for each in trials.timed}
                warn_if_results_differ(name, values, runs)
    return timings


def _hidden_from_tracers(name: str, values: Iterable[Any]) -> AbstractContextManager[Any]:
    """Trial launches must not end up in a graph, or in a dispatch mode's counts."""
    if "torch.export" not in sys.modules:
        return nullcontext()
    from jitkit.interop.torch import internals as torch_internals

    if arguments.are_traced(values):
        raise routes.NothingToTime(
            f"{name} cannot be tuned while torch traces it, since its autotuner has hooks, pruning "
            "or heuristics. Call it once with real tensors of the same sizes first."
        )
    return torch_internals.without_modes()  # type: ignore[no-any-return]


def _may_launch_again(tuner: Any) -> bool:
    """A library with its own clock decides how often its hooks run, except under the sanitizer."""
    if not internals.given_benchmarker(tuner) or arguments.is_analysing():
        return True
    inner = tuner.fn
    while not isinstance(inner, JITFunction) and hasattr(inner, "fn"):
        inner = inner.fn
    hooks = getattr(inner, "pre_run_hooks", None) or internals.has_launch_hooks()
    return not (hooks or internals.has_launch_callbacks(tuner))


def _launch(tuner: Any, config: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Launches as the autotuner would if this configuration had just won."""
    keywords = keywords | config.all_kwargs()
    tuner.pre_hook(tuner.nargs | keywords, reset_only=True)
    if config.pre_hook:
        config.pre_hook(tuner.nargs | keywords)
    tuner.fn.run(*args, **keywords)


def benchmarker(tuner: Any) -> Callable[..., Any]:
    """The autotuner's `do_bench`: the library's own if it has one that can run, else jitkit's."""
    given = internals.given_benchmarker(tuner)

    def time(call: Callable[[], Any], *args: Any, **keywords: Any) -> Any:
        try:
            if given:
                return given(call, *args, **keywords)
        except Exception as error:
            if not internals.is_missing_driver_error(error):
                raise
        return round_of(tuner).time(call, *args, **keywords)

    return time
