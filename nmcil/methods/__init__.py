"""The methods, one file each, which nmcil.config.registry lists.

A method's settings are in NAME_settings.py, so that they can be read without torch.
"""
