"""Files, progress, the environment, hardware and processes: what every other layer stands on."""
