"""What lets Orchestra run for weeks without care.

retention           one pass over all that ages; start here
panes, refs, files  what it does outside the database. The rows are in `orchestra.upkeep`
disk                a worker's look at its free space
"""
