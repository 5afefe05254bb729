"""Following a feedback."""
