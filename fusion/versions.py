"""This package's version, and the one of nvFuser whose API it has."""

from torch.torch_version import TorchVersion

__version__ = "0.1.0"  # a literal, so that setuptools reads it without importing torch


def version() -> str:
    """The level of nvFuser's API. It compares with other strings as a version."""
    return TorchVersion("0.2.36")
