"""The command line. Commands call tools and print their replies; they hold no rules."""
