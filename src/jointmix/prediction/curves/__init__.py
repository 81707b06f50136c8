"""The tables behind the figures of a paper: trajectories, survival and hazards."""
