"""The methods that a live refit may use."""

from typing import Literal

# Simplest first. The first two of each shape are the default.
BinaryMethod = Literal["temperature", "platt", "beta", "isotonic"]
ClassMethod = Literal["temperature", "vector", "one_vs_rest", "matrix"]
RefitMethod = Literal[BinaryMethod, ClassMethod]
