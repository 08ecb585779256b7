"""Tables as people save them: read, typed without loss, and written back."""
