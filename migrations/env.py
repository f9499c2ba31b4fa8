from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="orchestra_alembic_version",
    transactional_ddl=True,
)
context.run_migrations()
