"""Where downloads and compiled programs are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, or in $JAXCNN_CACHE. It may not exist yet."""
    return Path(os.environ.get("JAXCNN_CACHE") or platformdirs.user_cache_dir("jaxcnn")) / name
