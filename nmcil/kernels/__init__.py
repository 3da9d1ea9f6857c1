"""The CPU kernels of training. Each has a plain torch twin in `nmcil.models` that tests hold it to."""
