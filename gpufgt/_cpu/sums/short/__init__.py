"""Calls of up to some ten thousand points, for which sampling, planning and tiles would cost more than the sums."""
