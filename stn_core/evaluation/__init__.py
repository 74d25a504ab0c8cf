"""Data-set runs, their records, and the curves drawn from them."""
