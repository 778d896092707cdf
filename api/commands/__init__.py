"""One module a command, each with `HELP`, `add_arguments(parser)` and `main(args)`."""
