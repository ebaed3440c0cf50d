"""The one choice of where models run."""

import torch


def default_device() -> str:
    """CUDA if there is one, else the CPU. Apple's MPS lacks float64, and is never picked."""
    return 'cuda' if torch.cuda.is_available() else 'cpu'
