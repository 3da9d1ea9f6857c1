"""Settings, and the presets and files that they come from."""
