"""The event-driven engine: it runs a network and counts what happens."""
