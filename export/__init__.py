"""A trained network on its way to a device, however it was learnt. `nmcil` has the functions that users call."""
