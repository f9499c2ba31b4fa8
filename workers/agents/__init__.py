"""Everything that knows a particular agent CLI, and nothing that knows the database.

catalog         finds an agent by its name; start here
agent           what every adapter provides; claude, codex, gemini and template are the adapters
request         what is asked of an agent, and the invocation that an adapter makes of it
mentions        keeps quoted text from naming files in a prompt
stream, report  an agent's output as progress lines, and what it comes to
tally, prices   what a run's requests have used, and what that costs
billing         whether an agent's cost can be known, and what to charge if not
tail            reads a transcript while it is written
troubles        what an agent's error message means
fields          reads an agent's JSON, whatever its shape
screen          an interactive agent's state, from its screen
conversations   a running agent's conversation, and its transcript
health          whether an agent is installed and logged in
"""
