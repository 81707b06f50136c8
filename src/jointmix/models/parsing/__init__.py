"""From the arguments of `glmm` and `joint` to one description of a model."""
