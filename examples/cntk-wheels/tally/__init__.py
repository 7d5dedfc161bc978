from .bindings import gpu_count, sum_of_squares

__all__ = ["gpu_count", "sum_of_squares"]
