"""When a label can be trusted, for drift tests and refits and for the windows.

Inside the join, `feed`, `speed` and `corrections` learn how a model's labels behave. With that, `settle`
releases rows to be judged, and `withhold` keeps a biased sample out of the windows.

After the join, `queue` takes the released rows to the watch: `deliveries` finds which came together and how
far they are complete, `reorder` puts them in the order of their predictions, and `missing` leaves out
the missing labels that are harmless, such as those missing `at_random`. `backlog` tells the parts of a
backlog from a backfill, and `status` says where all of this stands.
"""
