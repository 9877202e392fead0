"""What the host spends: on a warm call, on a first one, on a new size and on a large graph."""
