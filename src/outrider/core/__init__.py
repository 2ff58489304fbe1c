"""Settings, results, seeding and measurement: what both engines share."""
