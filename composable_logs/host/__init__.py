"""All that touches the host program: its signals, its forks and its exit."""
