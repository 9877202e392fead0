"""From a graph to kernels: index maps, the cuts between kernels, and their loop nests."""
