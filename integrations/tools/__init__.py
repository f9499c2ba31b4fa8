"""Each operation, once: its typed arguments, the right that it needs, and a few lines that call down.

MCP, the page, `orchestra call` and the CLI all go through `dispatch.invoke`.

how a tool works    definition, dispatch, call, views; who may: identity, sets, sandboxed
tasks               queue, tasks, plans, creating, workers, results, people, budgets, landing
where work is from  schedules, github
panes               panes, screens, input, conversations, commands, restarts, statuses
for eye and ear     showing, documents, pane_configs, speech, browser
arranging panes     tabs, workspaces, projects
the organisation    org, tokens, mail
for one front       overviews (the CLI), page
the installation    settings, database, upkeep, notifications
"""
