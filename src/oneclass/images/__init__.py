"""Where images come from, and the only code that decodes them."""
