"""Each command's result as tables and sentences that fit 80 columns. Nothing here imports torch."""
