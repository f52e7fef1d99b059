"""Starts the processes of a training job: see `launch` and `launch_ps`."""
