"""CUDA C, through NVRTC."""
