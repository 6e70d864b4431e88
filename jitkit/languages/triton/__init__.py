"""Triton, through its own compiler."""
