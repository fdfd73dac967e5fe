"""What surrounds every page: the navigation, error pages and response headers. Pages live with their own apps."""
