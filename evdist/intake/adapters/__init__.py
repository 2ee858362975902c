"""One module for each container, with ``accepts(data)`` and ``read(data, name) -> Source``."""
