"""Keep a job's finished work, so that a rerun need not redo it."""
