"""The `jaxcnn` command: one module for each verb, with its flags in `define` and its work in `run`."""
