"""What several commands share: opening a network, choosing its samples, and pricing it on a target."""
