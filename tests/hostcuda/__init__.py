"""A simulated card for tests: the real kernels and launch code, run on the CPU behind a stand-in CuPy.

docs/cuda-development.md says what it catches.
"""
