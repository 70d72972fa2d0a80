"""From a study to estimates: starting values, coordinates and the fit."""
