"""Task kinds: what is put on top of a method's branches."""
