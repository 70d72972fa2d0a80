"""What both models need: tables in and out, batches, compilation, the optimiser and errors."""
