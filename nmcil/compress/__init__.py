"""Making a network cheaper. It knows no chip: it is handed a function that prices a network."""
