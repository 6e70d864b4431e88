"""Runs the stages of Triton's compiler, from a Python function to IR and on to a GPU binary."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget, Language
from triton.compiler.compiler import ASTSource, make_backend
from triton.compiler.errors import CompilationError

from jitkit.errors import UnsupportedError
from jitkit.languages.triton.internals import breakpoints, conversions, front_end, knobs, nvidia
from jitkit.model.call import plain
from jitkit.model.target import Target
from jitkit.support.memory_files import memory_file

# For this compute capability, Triton's first stage turns tensor descriptors into pointers.
_WITHOUT_TENSOR_MAPS = 80


class Specialisation(NamedTuple):
    signature: dict[str, Any]
    constexprs: dict[tuple[int, ...], Any]
    attributes: dict[tuple[int, ...], str]


@dataclasses.dataclass(frozen=True)
class Compiled:
    ttir: str
    """The Triton IR in MLIR's generic form. Gluon has none, so there it is the GPU IR."""
    stages: dict[str, Any]
    metadata: dict[str, Any]


ASSERTION = re.compile(r"\b(?:device_)?assert\b")
ONLY_ASSERTIONS = {"debug": True, "sanitize_overflow": False}
"""The sanitizer's options. Triton's other debug checks would stop a hash that overflows."""


def gpu_target(target: Target) -> Any:
    """Triton's target. For the CPU, that is the GPU whose code the CPU device runs."""
    if target.is_family:
        raise UnsupportedError(
            f"Triton compiles for one GPU, and not for the family {target.name}. Name each "
            f"architecture, such as sm_{target.capability}."
        )
    if target.backend == "hip":
        return GPUTarget("hip", target.name, 32 if re.fullmatch(r"gfx1\d..", target.name) else 64)
    return GPUTarget("cuda", target.capability, 32)


class _Configuration(NamedTuple):
    """All that follows from a target and options, until a knob or the environment changes."""

    state: list[Any]
    backend: Any
    parse_options: Any
    """Another tool may replace this method."""
    parsed: Any
    digest: str
    paths: list[Any]


_configurations: dict[tuple[Target, str], _Configuration] = {}


def configure(target: Target, function: Any, given: Mapping[str, Any]) -> tuple[Any, str]:
    """Returns Triton's parsed options, and text for the cache key that also covers its knobs."""
    debug = given.get("debug", function.debug) or triton.knobs.runtime.debug
    options, state = {**given, "debug": debug}, knobs.state()
    known = _configurations.get(key := (target, repr(options)))
    if not known or known.state != state or known.parse_options != known.backend.parse_options:
        known = _configurations[key] = _parse_options(target, options, state)
    override = getattr(known.parsed, "ir_override", None)
    files = [knobs.library_contents(path) for _, path in known.parsed.extern_libs]
    files += [knobs.file_contents(override)] if override else []
    volatile = knobs.describe_volatile(known.backend, known.paths)
    return known.parsed, f"{known.digest} {files} {volatile}"


def _parse_options(target: Target, options: dict[str, Any], state: list[Any]) -> _Configuration:
    knobs.refuse_unsupported()
    if target.mode.checked and not options["debug"]:
        options |= ONLY_ASSERTIONS
    if target.backend == "cpu":  # The CPU has no clusters, and converts fp8 in software.
        options["num_ctas"] = 1
        if not target.architecture:
            options["supported_fp8_dtypes"] = ("fp8e4b15", "fp8e4nv", "fp8e5")
        options["arch"] = f"sm{target.capability}"  # This overrides TRITON_OVERRIDE_ARCH.
    backend = make_backend(gpu_target(target))
    parsed = backend.parse_options(options)
    # Files go into the key by their contents, so that it is the same wherever they lie.
    files = {"extern_libs": [name for name, _ in parsed.extern_libs], "ir_override": None}
    settings, paths = knobs.describe()
    text = repr([triton.__version__, vars(parsed) | files, settings])
    digest = hashlib.sha256(text.encode()).hexdigest()
    return _Configuration(state, backend, backend.parse_options, parsed, digest, paths)


def run_compiler(
    function: Any,
    variant: Specialisation,
    target: Target,
    options: Any,
    translate: Callable[[Any], Any],
    warn: Callable[[str], None],
) -> Compiled:
    """Runs the stages directly, as Triton's cache starts slowly and can return damaged files.

    `translate` turns jitkit's kernels into Triton's functions, and `warn` gets the warnings.
    """
    if target.backend == "cuda":
        nvidia.check_is_known(target.capability)
    backend = make_backend(gpu_target(target))
    attributes = {path: backend.parse_attr(text) for path, text in variant.attributes.items()}
    context = _new_context()
    backend.load_dialects(context)
    pipeline: dict[str, Callable[[Any, dict[str, Any]], Any]] = {}
    for_stages = options
    if target.architecture:
        for_stages = dataclasses.replace(options, arch=f"sm{_WITHOUT_TENSOR_MAPS}")
    source_class, language = ASTSource, Language.TRITON
    if function.is_gluon():
        from triton.experimental.gluon._runtime import GluonASTSource

        source_class, language = GluonASTSource, Language.GLUON
    backend.add_stages(pipeline, for_stages, language)
    metadata = {"target": backend.target, **vars(options)}
    codegen = backend.get_codegen_implementation(options)
    warnings: list[str] = []

    def make_ir(constexprs: Mapping[tuple[int, ...], Any]) -> Any:
        warnings.clear()
        constexprs = {path: translate(value) for path, value in constexprs.items()}
        source = source_class(function, variant.signature, constexprs, attributes)
        return source.make_ir(backend.target, options, codegen, backend.get_module_map(), context)

    with (
        front_end.prepared(backend.target, translate, warnings.append),
        breakpoints.stopping(breakpoints.stops_for(target)),
    ):
        module = _make_ir_with_retry(make_ir, variant.constexprs, warnings.append)
    for warning in dict.fromkeys(warnings):
        warn(warning)
    stages: dict[str, Any] = {}
    for stage, run in pipeline.items():
        module = run(module, metadata)
        if (override := metadata.get("ir_override")) and override.endswith(f".{stage}"):
            module = triton.compiler.compiler.parse(override, stage, context)
        stages[stage] = module if isinstance(module, bytes) else str(module)
        if target.backend == "cpu":
            break
    return Compiled(generic_form(stages[next(iter(pipeline))], context), stages, metadata)


def _make_ir_with_retry(
    make_ir: Callable[[Mapping[tuple[int, ...], Any]], Any],
    constexprs: Mapping[tuple[int, ...], Any],
    warn: Callable[[str], None],
) -> Any:
    """Other libraries' dtypes and scalars are converted only for a kernel that Triton refuses."""
    has_dtypes = any(conversions.converted(value) is not value for value in constexprs.values())
    try:
        with conversions.warning_only(warn) if has_dtypes else nullcontext():
            return make_ir(constexprs)
    except Exception:  # With TRITON_FRONT_END_DEBUGGING, the error may be of any type.
        if not has_dtypes and all(plain(value) is value for value in constexprs.values()):
            raise
    with conversions.converting():
        return make_ir({path: plain(value) for path, value in constexprs.items()})


def _new_context() -> Any:
    context = ir.context()
    ir.load_dialects(context)
    return context


def generic_form(text: str, context: Any = None) -> str:
    """Converts IR as Triton prints it to MLIR's generic form, which `jitkit.model.mlir` parses.

    Without a backend's `context`, IR that needs a GPU vendor's dialect raises RuntimeError.
    """
    context = context or _new_context()
    return _printed_generically(_parse(text, context), context)


def for_cpu(text: str, target: Target) -> str:
    """The generic form of IR from the front end or the first stage, without tensor descriptors."""
    backend, context = make_backend(gpu_target(target)), _new_context()
    backend.load_dialects(context)
    module = _parse(text, context)
    if "tensordesc" in text:
        module.context = context
        backend.make_ttir(module, {}, backend.parse_options({}), _WITHOUT_TENSOR_MAPS)
    return _printed_generically(module, context)


def _parse(text: str, context: Any) -> Any:
    with memory_file(text.encode()) as path:
        return ir.parse_mlir_module(str(path), context)


def _printed_generically(module: Any, context: Any) -> str:
    # MLIR prints the generic form of a module that fails verification, which this attribute causes.
    module.set_attr("generic", ir.builder(context).get_unit_attr())
    return str(module)


def error_chain(error: BaseException) -> list[tuple[str | None, int, str]]:
    """For each call from the kernel inwards: the function's source, the line, and the error."""
    chain: list[tuple[str | None, int, str]] = []
    cause: BaseException | None = error
    while isinstance(cause, CompilationError):
        chain.append((cause.src, getattr(cause.node, "lineno", 1), cause.error_message or ""))
        cause = cause.__cause__
    if cause is not None and not (chain and chain[-1][2]):
        hint = ". Triton has printed the reason to stderr." * ("PassManager::run" in str(cause))
        chain.append((None, 0, f"{type(cause).__name__}: {cause}{hint}"))
    return chain
