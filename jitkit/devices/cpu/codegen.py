"""Optimises LLVM IR and builds a position-independent object from it."""

import re
from itertools import islice
from typing import Any

from llvmlite import binding as llvm

from jitkit.devices.cpu.machine import Machine
from jitkit.devices.cpu.shifted_products import with_all_counts_hidden, with_hidden_counts

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_MOST_BLOCKS = 2500
_OPTNONE = re.compile(r"^(attributes #.*) optnone", re.MULTILINE)
# This is `sub rsp, imm32`, since llvmlite cannot report frames. A false match costs only time.
_STACK_FRAME = re.compile(rb"\x48\x81\xec(...[\x00-\x07])", re.DOTALL)


def target_machine(machine: Machine, level: int = 2) -> Any:
    # A processor's name implies features that a virtual machine may have turned off.
    is_native = machine.triple == llvm.get_process_triple()
    absent = llvm.get_host_cpu_features().keys() - machine.features if is_native else set()
    features = [f"-{name}" for name in sorted(absent)]
    features += [f"+{name}" for name in sorted(machine.features)]
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=",".join(features), opt=level, reloc="pic", codemodel="small"
    )


def _parse(llvm_ir: str, target: Any, linkage: str) -> Any:
    """Gives `linkage` to the variables that `emit.Module` lists."""
    module = llvm.parse_assembly(llvm_ir, llvm.create_context())
    module.triple = target.triple
    module.data_layout = str(target.target_data)
    module.verify()
    for variable in module.global_variables:
        if variable.linkage == llvm.Linkage.weak_any:
            variable.linkage = linkage
    return module


def optimise(
    llvm_ir: str, target: Any, *, few_passes: bool = False, imports_variables: bool = False
) -> Any:
    module = _parse(llvm_ir, target, "available_externally" if imports_variables else "internal")
    # Our compilers emit vector code themselves, so LLVM's vectorisers would only cost time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(target, tuning)
    if few_passes:
        _with_few_passes(llvm.create_new_module_pass_manager()).run(module, passes)
        return module
    long = [function for function in module.functions if _is_long(function)]
    for function in long:
        _with_few_passes(llvm.create_new_function_pass_manager()).run(function, passes)
        function.add_function_attribute("noinline")
        function.add_function_attribute("optnone")
    passes.getModulePassManager().run(module, passes)
    # The code generator must not see that attribute, and llvmlite cannot remove one.
    return _parse(_OPTNONE.sub(r"\1", str(module)), target, "internal") if long else module


def _is_long(function: Any) -> bool:
    """Whether the full pipeline's time would grow with the square of the function's length.

    Jump threading does, and so does the register allocator once GVN has merged values from all over
    the function: 1,000 guarded stores would take 15 times as long.
    """
    if function.is_declaration or b"alwaysinline" in b" ".join(function.attributes):
        return False
    return any(islice(function.blocks, _MOST_BLOCKS, None))


def _with_few_passes(manager: Any) -> Any:
    """A short pipeline that takes a fifth of the time of the full one.

    It needs no pass that hoists loop invariants, since LLVM's code generator does that.
    """
    manager.add_sroa_pass()
    manager.add_simplify_cfg_pass()
    manager.add_instruction_combine_pass()
    manager.add_simplify_cfg_pass()
    manager.add_loop_rotate_pass()
    manager.add_aggressive_dce_pass()
    return manager


def build(
    llvm_ir: str, machine: Machine, *, few_passes: bool = False, imports_variables: bool = False
) -> bytes:
    target = target_machine(machine)
    module = optimise(llvm_ir, target, few_passes=few_passes, imports_variables=imports_variables)
    if machine.triple.startswith("x86") and (patched := with_hidden_counts(str(module))):
        module = llvm.parse_assembly(patched, llvm.create_context())
    return bytes(target.emit_object(module))


def has_quick_builds(machine: Machine) -> bool:
    """Without FMA, LLVM would fuse `llvm.fmuladd` only where it folds constants, so the results of
    the builds could differ. On other architectures they have not been compared.
    """
    return machine.triple.startswith("x86") and "fma" in machine.features


def build_quickly(llvm_ir: str, machine: Machine, most_stack: int) -> bytes | None:
    """Builds with next to no optimisation, unless all its stack frames need over `most_stack`.

    The object exports its variables.
    """
    if not most_stack:
        return None
    target = target_machine(machine, level=0)
    module = _parse(with_all_counts_hidden(llvm_ir), target, "external")
    manager = llvm.create_new_module_pass_manager()
    manager.add_sroa_pass()
    manager.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    binary = bytes(target.emit_object(module))
    stack = sum(int.from_bytes(size, "little") for size in _STACK_FRAME.findall(binary))
    return binary if stack <= most_stack else None
