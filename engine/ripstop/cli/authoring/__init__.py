"""Starting a project, finding what it lacks, guiding a coding agent, and building a wheel."""
