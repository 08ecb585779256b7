"""From a table to a result: roles, row status, segments, fits and each row's posterior."""
