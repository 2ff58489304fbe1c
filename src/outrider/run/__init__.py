"""What every run has, tabular or deep: settings, a mode, a job and evaluations."""
