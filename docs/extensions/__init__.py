"""The Sphinx extensions that generate the reference and link the pages to it."""
