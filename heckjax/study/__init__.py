"""Monte Carlo studies: config, store, executors, performance measures and report."""
