"""The parts of the missing-species problem, each on a table of how many species were seen how often."""
