"""The admins' fairness report, which `report` puts together from the other modules here."""
