"""Getting records to the children, and what happens when one fails or hangs."""
