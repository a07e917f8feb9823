"""What betajax says to users: the wording of errors, the limits that it refuses beyond, and progress."""
