"""A detector behind HTTP. It needs the `serve` extra."""
