"""Finding pictures that are copies of each other, exactly or nearly, in near-linear time."""
