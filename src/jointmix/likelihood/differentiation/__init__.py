"""From a log density, written as a formula, to a row kernel with its first and second derivatives."""
