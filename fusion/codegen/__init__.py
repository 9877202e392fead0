"""From a scheduled kernel to Triton text. Nothing here imports Triton."""
