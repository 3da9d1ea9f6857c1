"""From other frameworks' networks to our graph."""
