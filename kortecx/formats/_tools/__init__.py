"""One reader for each other tool whose files can be imported."""
