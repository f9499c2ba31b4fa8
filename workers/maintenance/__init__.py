"""What the server does by itself, so that Orchestra can run for weeks.

retention    one pass over all that ages; `refs` and `files` are its steps, and `orchestra.retention` the rows
goals        rechecks work once a red base is fixed, and lands the goals that nobody watches
schedules    enqueues what is due
"""
