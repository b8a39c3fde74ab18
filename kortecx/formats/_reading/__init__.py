"""From bytes to records: scanning a stream, reading foreign fields, and saying where we are."""
