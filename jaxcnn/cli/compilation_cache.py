"""Keeping compiled programs from one command to the next."""

import os

import jax

from jaxcnn.cache import cache_folder


def use_compilation_cache() -> None:
    """Whoever can write to the cache can run code as the user, so use it only if it is private."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = cache_folder("compiled")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_compilation_cache_max_size", 500_000_000)
