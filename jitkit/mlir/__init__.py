"""Reads MLIR's generic text form, in which Triton's IR reaches jitkit."""

from jitkit.mlir.effects import written_arguments
from jitkit.mlir.ir import Block, Module, Op, Type, Value
from jitkit.mlir.parser import parse

__all__ = ["Block", "Module", "Op", "Type", "Value", "parse", "written_arguments"]
