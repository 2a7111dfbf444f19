"""The CPU back end: loops over NumPy arrays, compiled by Numba. Nothing else imports Numba."""
