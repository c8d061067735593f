"""Array maths: `reference` is the textbook, `tuned` gives the same results faster on a CPU."""
