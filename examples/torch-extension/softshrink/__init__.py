import torch  # noqa: F401  It loads the libraries that the module needs.

from ._C import built_for, softshrink

__all__ = ["built_for", "softshrink"]
