"""Real workers, PostgreSQL and Redis under faults, with every payment counted outside the journal."""
