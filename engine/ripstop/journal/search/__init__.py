"""Finds runs by their text and their failures, through an index that workers keep in the background."""
