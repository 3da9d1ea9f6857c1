"""One file a command, with the type of its result."""
