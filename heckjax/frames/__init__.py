"""From data frames and formulas to checked arrays."""
