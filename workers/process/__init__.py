"""Starting, supervising and ending processes. Nothing here knows the queue.

supervisor/     runs a task's commands, and ends them when its lease or its worker is lost
daemon          starts, finds and stops the server and the pane host
trees           finds and ends a process with all its descendants
slot_resources  a worker slot's number, cache folder and port
environment     the variables that a child inherits
bwrap           bubblewrap's command line
logs, escapes   an attempt's output on disk, and the terminal escape sequences in output
"""
