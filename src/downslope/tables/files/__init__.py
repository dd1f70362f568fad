"""Reading and writing files of tables, as people really save them."""
