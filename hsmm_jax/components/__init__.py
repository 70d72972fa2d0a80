"""The parts of a model, given by state name: sojourn laws, emissions and missingness."""
