"""Shorthand for migrations. Released ones depend on it, so what it makes never changes."""

import sqlalchemy as sa


def number(name: str, nullable: bool = False, primary_key: bool = False) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=nullable, primary_key=primary_key)


def text(name: str, nullable: bool = False, primary_key: bool = False) -> sa.Column[str]:
    return sa.Column(name, sa.Text, nullable=nullable, primary_key=primary_key)


def optional_texts(*names: str) -> list[sa.Column[str]]:
    return [text(name, nullable=True) for name in names]


def serial(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)
