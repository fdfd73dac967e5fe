"""The alerts on an admin's overview. `fleet` and `work` find them, and `ranking` puts them in one list."""
