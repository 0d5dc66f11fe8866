"""Data-generating designs, and batches of fits over devices."""
