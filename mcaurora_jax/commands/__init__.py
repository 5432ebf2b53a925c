"""The commands. Each imports JAX only once it runs, so that help and mistakes are answered at once.

A command's parser names its function as `action`. That returns the exit status, or None for 0.
"""
