"""From a call to the rows of the journal: filters, gates and reducers."""
