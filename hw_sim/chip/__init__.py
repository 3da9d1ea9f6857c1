"""Targets: placing a network on their cores, and turning its counts into joules and seconds."""
