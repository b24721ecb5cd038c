"""What agents can touch, and the risks in that. One set of rules judges scripts and Python alike."""
