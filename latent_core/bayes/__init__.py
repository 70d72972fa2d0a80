"""Both models as pure functions, and their posteriors. It loads NumPyro, so it is imported only when used."""
