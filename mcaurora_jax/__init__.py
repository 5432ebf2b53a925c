"""Quality-diversity search with learned descriptors."""
