"""Matching and control functions on the log-odds, after Heckman and Todd (2008)."""
