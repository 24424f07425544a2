"""Tables, pages and Weights & Biases."""
