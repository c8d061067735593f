"""From Python functions to machine code that XLA calls. Nothing here knows about networks."""
