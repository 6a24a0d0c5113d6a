"""The folders that tables, exports and reports go to, and the names under which videos appear in them."""
