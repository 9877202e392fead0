"""Triton functions that kernels call. They are never imported: `library` copies their text."""
