"""Timings, modelled GPU times and quality scores. Each module says how to run it."""

from gpufgt._cpu import ledger

ledger.always_compile()  # The steady state is what is timed. `first_call.py` starts processes of its own.
