"""The sections of the report on an explanation. Their words are in the templates."""
