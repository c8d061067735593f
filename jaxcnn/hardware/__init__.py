"""Which devices there are, and how a model's work is shared among them."""
