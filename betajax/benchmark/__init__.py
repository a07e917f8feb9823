"""`betajax bench`: workloads on simulated data, timed beside any peers and checked as they are timed."""
