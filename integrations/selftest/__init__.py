"""`orchestra selftest`: real workers on random graphs, faults in their midst, and a checker afterwards."""
