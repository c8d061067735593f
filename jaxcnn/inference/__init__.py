"""A trained run, and using it: probabilities for images, and scores on labelled ones."""
