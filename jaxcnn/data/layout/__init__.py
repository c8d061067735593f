"""Finding the labels and splits of picture files, in tables, folders and file names."""
