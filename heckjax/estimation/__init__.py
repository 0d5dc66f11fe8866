"""Estimators on arrays: traceable, and with a status in place of exceptions."""
