"""The run folder: a checked JSON manifest, and safetensors files named by their content."""
