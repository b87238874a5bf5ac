"""Writing the locks of a bundle's packages."""
