"""Corpora, audio files and other people's score files. Nothing here imports torch."""

import lazy_loader

# The names are in __init__.pyi. Each loads on first use, so reading a table loads no decoder.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
