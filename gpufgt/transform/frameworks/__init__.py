"""Derivatives for PyTorch and JAX. Only `in_torch.py`, `compiling.py` and `in_jax.py` import a framework."""
