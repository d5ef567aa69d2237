"""Reading tables as people save them, deciding what their columns hold, and writing them."""
