"""Recognising MNIST's form in training images, and redrawing pages in that form."""
