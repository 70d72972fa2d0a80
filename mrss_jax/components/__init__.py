"""The parts of a model: families, formulas and named parameters."""
