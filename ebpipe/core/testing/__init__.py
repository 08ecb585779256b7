"""What the multiple-testing methods share."""
