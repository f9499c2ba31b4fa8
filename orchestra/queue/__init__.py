"""The task queue. A function that takes a transaction first is one step inside it.

A task is added by `enqueue.enqueue`, claimed by `claiming.claim` and acked by `leases.ack_many`.
Programs reach these through `queue.Queue`, which `orchestra.aio` runs in threads.
A worker claims through `admission.claim`, and ends each attempt with `claimed.record_result`.

    records and reads   task, rows, queries, search, names, creators, goals, history
    leases              leases (renew, ack, nack, release), expiry, retry_limits
    what may start      graph (dependencies), holds, budgets, budget_scopes, reservations, accounts
    a goal's branch     merge_queue, branches, finished, check_cache
    a person's actions  control (cancel, retry, pause, purge), approvals, questions
    reports             progress, explain, receipt, worker_registry, low_disks
"""
