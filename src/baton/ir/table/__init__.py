"""Programs as JSON: a table of nodes that refer to one another by number, as TVM's `save_json` wrote it."""
