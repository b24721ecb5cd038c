"""What an agent can look up: indexed documents, and facts that it saved."""
