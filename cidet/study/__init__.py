"""Listening studies: the survey, the trial table, and what is computed from it. No torch."""
