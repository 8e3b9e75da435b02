"""How one member learns. Knows nothing of sweeps."""
