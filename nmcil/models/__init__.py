"""Networks: a list of extractors, each described by a layout, and one linear classifier."""
