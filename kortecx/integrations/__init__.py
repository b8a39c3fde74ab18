"""One module per framework. Each needs its own extra, and is imported only by name."""
