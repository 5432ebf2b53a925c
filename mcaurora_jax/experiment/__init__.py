"""Whole runs: settings and presets, devices, the host loop and the run folder."""
