"""The CPU device's compiler for Triton. It lowers TTIR to LLVM IR, as fused vector loops over
tiles.

Lowering an op does not compute its result. It returns a `Tile`, which can emit any vector of its
elements, and loops are emitted only where the elements are needed: at stores, reductions and dots.

    index        represents positions in a tile, and emits the loops over them
    tiles        defines the lazy tile expressions
    workspace    allocates, reads and writes the tiles that are stored in memory
    sweeps       emits the loops that evaluate tiles into memory
    lazy_loads   reads loaded tiles straight from their tensor, without a copy
    lazy_tables  does so through a table of vectors' addresses
    forecasts    predicts where an access goes next, and prefetches that
    affine       proves that pointers are contiguous and that masks are true
    boxes        recognises rectangular masks, and copies such tiles
    runs         splits rows into stretches in which an index with // and % is affine
    access       chooses how to move the tile at some `places` between a tensor and the workspace,
                 with `run_access`, `vector_access` and their `moves`
    layouts      chooses the order in which a loop stores its tiles
    products     emits matrix products, with `multipliers`, `packing` and `deferred_products`
    schedule     finds when each value is last used, and which are used more than once
    lowering     holds the state that the rules share
    regions      lowers regions, and the values that control flow carries
    foreign      calls PTX code: libdevice and inline assembly
    rules/       has one rule for each op
    checking     has the sanitizer's rules
    exact        recomputes indices in 64 bits for the sanitizer
    debugging    shows tiles to the debugger
    program      emits the entry function
"""

from jitkit.devices.cpu.ttir.program import lower

__all__ = ["lower"]
