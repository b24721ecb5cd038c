"""Long-term memory: facts that an agent saves about a user, and recalls in later runs."""
