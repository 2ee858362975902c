"""What every numba kernel shares: one compilation policy, and vector arithmetic."""
