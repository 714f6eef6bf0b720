"""The loop language as portable C99, with no undefined behaviour."""
