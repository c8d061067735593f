"""Array maths: `reference` is the textbook, `cpu` gives the same results faster on a CPU."""
