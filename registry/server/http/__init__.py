"""What all routes and pages share: routing, errors, middleware and rendering."""
