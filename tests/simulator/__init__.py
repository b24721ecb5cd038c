"""A seeded fault simulator: real workers and a real client on the real journal, in simulated time.

Add a workflow in workloads.py, a promise in invariants.py, and the code that keeps the promise in guards.py.
"""
