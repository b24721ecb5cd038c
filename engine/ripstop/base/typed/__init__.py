"""Reads what people type: on the command line, in settings and in forms. Text with two meanings is refused."""
