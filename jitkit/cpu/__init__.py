"""The CPU device's compilers: `ptx` and `ttir` lower to LLVM IR, and `codegen` builds it."""
