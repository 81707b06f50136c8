"""From formulas and tables to the rows of a likelihood."""
