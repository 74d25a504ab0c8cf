"""One loader for each library or file format that a user's model can come from."""
