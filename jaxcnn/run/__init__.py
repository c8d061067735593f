"""A trained run: predicting with it, scoring it, saving and loading it."""
