"""Running a task's processes under bubblewrap, where they see only what they are given."""
