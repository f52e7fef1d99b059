"""Starting a script, a module or a notebook, in a process that has imported nothing heavy."""
