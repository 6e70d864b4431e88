"""The CPU device's compiler for CUDA C. It lowers PTX to LLVM IR, and runs each warp as one vector.

The main stages are, in order:

    parser       reads the PTX text
    calls        turns call parameters into registers, and inlines the functions that wait
    flow         builds the control-flow graph
    divergence   finds each register's shape, and where lanes diverge or are suspended
    planning     runs those two, and the passes that only make the code faster
    control      emits the basic blocks and their lane masks
    rules/       emit each instruction
    entry        emits the loops over warps and thread blocks

For the sanitizer, `checking` adds instructions to each routine before it is inlined.
"""

from jitkit.devices.cpu.ptx.lowering import DeviceFunction, lower

__all__ = ["DeviceFunction", "lower"]
