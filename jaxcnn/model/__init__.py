"""Pure functions of a model: `init`, `apply`, its fusion plan, its notation and its summary."""
