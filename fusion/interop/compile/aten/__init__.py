"""ATen's ops in terms of ours, with torch's dtypes and edge cases. One module for each family."""

from fusion.interop.compile.aten import elementwise, factories, indexing, reductions, views
from fusion.interop.compile.aten.table import TABLE, Site, Unsupported

__all__ = [
    "TABLE",
    "Site",
    "Unsupported",
    "elementwise",
    "factories",
    "indexing",
    "reductions",
    "views",
]
