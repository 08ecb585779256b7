"""What to do with a posterior: actions, ranks and risk."""
