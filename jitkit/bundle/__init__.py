"""Bundles: kernels built ahead of time, for jk.load and for the C runtime in csrc/runtime."""
