"""The route of a `@triton.jit` function, which launches it or hands it back to Triton."""

import inspect
from typing import Any

from triton.runtime import JITFunction

from jitkit.errors import Error, UnsupportedError, naming
from jitkit.interop.triton import arguments, errors, internals
from jitkit.interop.triton.provider import FunctionProvider, Skipped, jit_arguments
from jitkit.interop.triton.routes.base import Route, before_writing, route_of, run_method
from jitkit.jit.provider import Jit
from jitkit.kernels import Kernel
from jitkit.languages.triton import internals as language
from jitkit.launcher.tracing import untraced

_SKIPPED = object()


def _run(function: Any, /, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
    return route_of(function).run(grid, warmup, args, keywords)


run_function = run_method(_run, internals.FUNCTION_RUN)


class FunctionRoute(Route, of=JITFunction):
    provider: FunctionProvider | None = None
    """The native `_provider` is the same one, but is set only while launches need no Python."""
    _is_handed_back = False
    """Whether Triton's own runtime takes all launches on a GPU, as jitkit could not serve one."""

    @property
    def _is_plain(self) -> bool:
        """Whether a launch calls none of the library's code, and needs only its arguments."""
        function, provider = self.owner, self.provider
        hooks = function.pre_run_hooks or internals.has_launch_hooks() or internals.has_jit_hooks()
        if hooks or self._is_handed_back or self._has_own_run():
            return False
        return not (provider and (provider.shadowed_options or provider.needs_scratch))

    def prepare_for_graphs(self) -> bool:
        """Sets `in_graphs`, or returns False if only an eager launch can do as Triton does."""
        function = self.owner
        if not self._is_plain or language.option_names() & set(function.arg_names):
            return False
        if self._made_from != function.src:
            self.in_graphs, self._made_from = Kernel(Jit(*jit_arguments(function))), function.src
        return True

    def _has_own_run(self) -> bool:
        run = type(self.owner).run
        return "run" in vars(self.owner) or run not in (run_function, internals.FUNCTION_RUN)

    @untraced
    def _run_slowly(self, grid: Any, /, *args: Any, **keywords: Any) -> Any:
        if self._has_own_run():
            return self.owner.run(*args, grid=grid, warmup=False, **keywords)
        return self.run(grid, False, args, keywords)

    @untraced
    def run(self, grid: Any, warmup: bool, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        function, values = self.owner, (*args, *keywords.values())
        if self._goes_to_triton(values):
            call = keywords | {"grid": grid, "warmup": warmup}
            return internals.run_in_triton(function, args, call, with_hooks=True)
        for hook in function.pre_run_hooks:
            hook(*args, **internals.with_knobs(function, keywords))
        try:
            provider = self.current_provider()
            if warmup:
                with naming(provider.signature.title):
                    return provider.warm_up(arguments.device_of(values), args, keywords)
        except Error as error:
            result = self._retry_or_raise(error, args, keywords | {"grid": grid, "warmup": warmup})
        else:
            result = self._launch_with_hooks(provider, grid, args, keywords)
            self._provider = provider if self._is_plain else None
        return None if result is _SKIPPED else result

    def _goes_to_triton(self, values: tuple[Any, ...]) -> bool:
        if self._needs_tritons_launcher():
            return arguments.is_gpu(arguments.device_of(values))
        return arguments.are_on_simulated_gpu(values) and not arguments.are_traced(values)

    def _needs_tritons_launcher(self) -> bool:
        if self._is_handed_back or internals.has_launch_hooks():
            return True
        return bool(self.provider and self.provider.needs_scratch and internals.has_allocator())

    def current_provider(self) -> FunctionProvider:
        function, provider = self.owner, self.provider
        if provider and self._is_current():
            return provider
        if provider and provider.source is function.src:
            provider.forget()  # A knob may have changed what is to be compiled.
        else:
            if provider:
                provider.drop_compiled()
            provider = self.provider = FunctionProvider(function)
        self._provider = None
        self._guards = internals.launch_guards(function)
        return provider

    def _launch_with_hooks(
        self, provider: FunctionProvider, grid: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        def launch(grid: Any) -> Any:
            return self._launch(provider, grid, provider.presets(keywords), *args, **keywords)

        save, has_hooks = before_writing.get(), internals.has_launch_hooks()
        if not (save or has_hooks or internals.has_jit_hooks()):
            return launch(grid)
        compiled = launch((0,))  # An empty grid compiles the kernel, and runs nothing.
        if compiled is _SKIPPED:
            return compiled
        if compiled is None:  # torch is tracing, so nothing runs that a hook should see.
            return launch(grid)
        bound = inspect.signature(self.owner.fn).bind(
            *args, **{name: keywords[name] for name in self.owner.arg_names if name in keywords}
        )
        bound.apply_defaults()
        if save:
            save(self.owner, compiled, grid, bound.arguments)
        if not has_hooks:
            return launch(grid)
        sizes = grid(dict(bound.arguments)) if callable(grid) else grid
        metadata = internals.launch_metadata(self.owner, compiled, sizes, bound.arguments)
        with internals.calling_launch_hooks(metadata):
            return launch(sizes)

    @untraced
    def _recover(self, error: BaseException, grid: Any, /, *args: Any, **keywords: Any) -> Any:
        """Called natively with whatever a launch has raised."""
        self._provider = self._provider if self._is_plain else None
        if not isinstance(error, Error):
            raise error
        return self._retry_or_raise(error, args, keywords | {"grid": grid, "warmup": False})

    def _retry_or_raise(self, error: Error, args: tuple[Any, ...], call: dict[str, Any]) -> Any:
        """On a GPU, a kernel that jitkit does not support goes to Triton's own runtime."""
        if isinstance(error, Skipped):
            return _SKIPPED
        theirs = error.__cause__
        values = (*args, *call.values())
        if isinstance(error, UnsupportedError) and arguments.is_gpu(arguments.device_of(values)):
            try:
                compiled = internals.run_in_triton(self.owner, args, call, with_hooks=False)
            except Exception as failure:
                theirs = failure
            else:
                self._is_handed_back, self._provider = True, None
                return compiled
        raise errors.as_both(error, theirs)
