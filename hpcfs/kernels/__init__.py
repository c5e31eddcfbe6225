"""Numba support: JIT decorators, the on-disk code cache, SIMD intrinsics and shared kernels."""
