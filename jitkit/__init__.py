"""CUDA C and Triton kernels for PyTorch, launched from C++ on the GPU or the CPU."""
