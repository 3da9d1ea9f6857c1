"""What every method's loop is built from, and the loop over tasks around them."""
