"""Speed, memory and accuracy, measured side by side. `docs/benchmarks.md` has the results."""
