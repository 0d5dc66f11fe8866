"""Likelihoods in good coordinates, and the one solver that maximises them."""
