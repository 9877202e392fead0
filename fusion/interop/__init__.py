"""Meets PyTorch where its users are: `torch.compile` and DTensor."""
