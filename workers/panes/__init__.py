"""Panes: programs on ptys that outlive their callers. A daemon, the pane host, holds the ptys.

client     what callers use (start here), over `connections`; `raw`, `replay` and `matching` read output
host       the daemon: `service` has its calls, `pane` one running pane, and `ptys` that pane's pty
records    what client and host send each other, with `frames` for the web page
folder     a pane's files, with `output`; they can be read without a host
terminal/  turns output into a screen, and key names into bytes
control/   opens, restarts and types into panes, with their database rows and permissions
shell/     runs a command in a pane's shell
display/   shows a pane to a person
"""
