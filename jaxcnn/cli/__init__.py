"""The `jaxcnn` command. A verb is a module: its flags in `define`, its work in `run`."""
