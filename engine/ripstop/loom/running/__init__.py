"""The interpreter: a script as workflow code on the kernel."""
