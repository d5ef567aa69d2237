"""Results for people: one description of the content, drawn in a terminal or as a web page."""
