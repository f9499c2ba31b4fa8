"""The page in the browser: its files, who may open it, and its socket."""
