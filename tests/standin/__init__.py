"""A recording stand-in for NVIDIA's driver. docs/testing.md says how to use it."""
