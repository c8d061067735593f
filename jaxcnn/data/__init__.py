"""Reading images and labels into NumPy arrays. Nothing here imports JAX."""
