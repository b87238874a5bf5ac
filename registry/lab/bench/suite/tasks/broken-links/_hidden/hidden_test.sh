set -e
rm -- "$0"  # The code under test must not read what is expected of it.
diff - <(grep -oh '](.*)' README.md docs/start/{install,first-steps}.md docs/reference/{options,errors}.md |
  grep -o ']([^)]*)') <<'END'
](docs/start/install.md)
](docs/reference/options.md#output)
](first-steps.md)
](../reference/options.md)
](../../README.md)
](../reference/errors.md#codes)
](https://example.org/errors.md)
](errors.md)
](../start/install.md#upgrades)
](#codes)
](../start/first-steps.md)
END
