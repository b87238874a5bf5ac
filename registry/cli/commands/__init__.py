"""The commands, grouped into modules by task. A module is imported only when it is needed.

To add a command called NAME:

1. In the module for its task, write `configure_NAME(parser)`. It adds the arguments and calls
   `parser.set_defaults(run=handle_NAME)`. Its docstring is the command's help.
2. Write `handle_NAME(args)`. It calls the code that does the work, prints the result with
   `output.report`, and returns the exit code. To fail, raise a `RegistryError`.
3. Add NAME to `COMMANDS` in `registry/cli/parser.py`.
4. Record it in the release snapshot: `python -m tests.release.snapshots`.

A command with subcommands, such as `token create`, adds each with `Actions(parser).add`, and the
handler's docstring is then the help.

`registry --help --all` imports every module here, so import the server, graphs, benchmarks and
optional packages inside the handler that uses them.
"""
