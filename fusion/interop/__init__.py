"""Meets PyTorch where its users are: `torch.compile`, autograd and DTensor."""
