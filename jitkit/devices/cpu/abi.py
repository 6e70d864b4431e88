"""The result of lowering a kernel. `jitkit.model.cpu_abi` has the data layouts that it uses."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    """A kernel as LLVM IR that defines `cpu_abi.ENTRY`."""

    llvm_ir: str
    workspace: int
    """Bytes per worker thread. Dynamic shared memory follows them."""
    spins: bool
    """Whether a block may busy-wait for another, so that blocks may need threads of their own."""
    few_passes: bool = False
    """Whether the loops are final and nothing needs inlining, so that a short pipeline will do."""
    param_offsets: tuple[int, ...] = ()
    """Where the code reads each parameter, if the compiler has laid them out itself."""
    cluster_dims: tuple[int, ...] = ()
    """As in `Needs`."""
    most_cluster: int = 0
    """The most blocks in a cluster, if the kernel declares a bound."""
    counters: str = ""
    """For a profiled kernel, its `counters.Table` as text."""
    quick_stack: int = 0
    """The bytes of stack that a quick build may take. With zero, there can be no quick build."""
    variables: tuple[str, ...] = ()
    """As in `Module`."""
    has_atomics: bool = False
