"""`search=pbt`: populations whose worst members take the states of their best."""
