"""The back end of `torch.compile`. `backend.py` names its stages."""
