"""From a folder or a list to rows. Nothing here decodes pixels."""
